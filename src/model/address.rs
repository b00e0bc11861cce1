//! The address guard: the IP addresses that a tenant's source may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Rejects link-local and reserved addresses, and the cloud metadata services, which hand out a node's credentials.
pub fn check_address(address: IpAddr) -> Result<(), String> {
    const ALIBABA_METADATA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const AWS_METADATA: [u16; 2] = [0xfd00, 0xec2];
    const GOOGLE_METADATA: [u16; 2] = [0xfd20, 0xce];
    let is_refused = match address {
        IpAddr::V4(v4) => {
            v4.is_link_local()
                || v4.octets()[0] == 0
                || v4.is_multicast()
                || v4.is_broadcast()
                || v4 == ALIBABA_METADATA
        }
        IpAddr::V6(v6) => {
            let network = [v6.segments()[0], v6.segments()[1]];
            v6.is_unicast_link_local()
                || v6.is_multicast()
                || [AWS_METADATA, GOOGLE_METADATA].contains(&network)
                || embedded_ipv4(v6).is_some_and(|v4| check_address(v4.into()).is_err())
        }
    };
    if is_refused {
        Err(format!("{address} is a link-local or otherwise reserved address, which a source may not use"))
    } else {
        Ok(())
    }
}

/// Returns the IPv4 address that a mapped or NAT64 address leads to.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let [.., a, b, c, d] = address.octets();
    let is_translated = address.segments()[..2] == [0x64, 0xff9b];
    (is_translated || address.to_ipv4().is_some() && !address.is_loopback()).then_some(Ipv4Addr::new(a, b, c, d))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_refused_in_every_spelling() {
        let is_allowed = |text: &str| check_address(text.parse().unwrap()).is_ok();
        for refused in [
            "169.254.169.254",
            "169.254.0.1",
            "0.0.0.0",
            "100.100.100.200",
            "224.0.0.1",
            "fe80::1",
            "::",
            "::ffff:169.254.169.254",
            "::169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "fd00:ec2::254",
            "fd20:ce::254",
        ] {
            assert!(!is_allowed(refused), "{refused}");
        }
        for allowed in ["127.0.0.1", "::1", "10.0.0.1", "169.255.0.1", "2001:db8::1", "fd00::1", "::ffff:10.0.0.1"] {
            assert!(is_allowed(allowed), "{allowed}");
        }
    }
}
