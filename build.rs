//! Compiles `proto/` with protox, so that building needs no `protoc`.

const FILES: [&str; 8] = [
    "csi/identity.proto",
    "csi/controller.proto",
    "csi/node.proto",
    "csi/group.proto",
    "csi/snapshot_metadata.proto",
    "cistern/inventory.proto",
    "cistern/peer.proto",
    "registration.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .btree_map(".")
        .generate_default_stubs(true)
        .compile_fds(protox::compile(FILES, ["proto"])?)?;
    Ok(())
}
