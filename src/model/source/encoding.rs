//! The encoding of the names in a zip, which only the source's author can know.

use encoding_rs::Encoding;

use crate::model::error::{ModelError, Result};

/// The characters of the bytes from 128 up, in the DOS code pages that `encoding_rs` lacks.
const CP437: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
                     └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP850: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐\
                     └┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·¹³²■\u{a0}";
const CP852: &str = "ÇüéâäůćçłëŐőîŹÄĆÉĹĺôöĽľŚśÖÜŤťŁ×čáíóúĄąŽžĘę¬źČş«»░▒▓│┤ÁÂĚŞ╣║╗╝Żż┐\
                     └┴┬├─┼Ăă╚╔╩╦╠═╬¤đĐĎËďŇÍÎě┘┌█▄ŢŮ▀ÓßÔŃńňŠšŔÚŕŰýÝţ´\u{ad}˝˛ˇ˘§÷¸°¨˙űŘř■\u{a0}";

#[derive(Clone, Copy)]
pub enum NameEncoding {
    Standard(&'static Encoding),
    Dos { name: &'static str, upper_half: &'static str },
}

impl NameEncoding {
    pub fn parse(field: &str, label: &str) -> Result<Self> {
        let label = label.trim().to_ascii_lowercase();
        let standard = match label.as_str() {
            "cp437" | "ibm437" => return Ok(Self::Dos { name: "cp437", upper_half: CP437 }),
            "cp850" | "ibm850" => return Ok(Self::Dos { name: "cp850", upper_half: CP850 }),
            "cp852" | "ibm852" => return Ok(Self::Dos { name: "cp852", upper_half: CP852 }),
            "cp874" => "windows-874",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            other => other,
        };
        let found = Encoding::for_label(standard.as_bytes()).filter(|encoding| encoding.is_ascii_compatible());
        found.map(Self::Standard).ok_or_else(|| {
            ModelError::invalid(
                field,
                format!("{label:?} is not a known encoding, such as utf-8, cp437, cp866 or cp932"),
            )
        })
    }

    /// Returns the canonical name, which is part of the source's fingerprint.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard(encoding) => encoding.name(),
            Self::Dos { name, .. } => name,
        }
    }

    /// Returns `None` if the bytes are not text in this encoding.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        match self {
            Self::Standard(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
            }
            Self::Dos { upper_half, .. } => {
                let character = |byte: &u8| match byte.checked_sub(128) {
                    Some(index) => upper_half.chars().nth(index.into()),
                    None => Some(char::from(*byte)),
                };
                bytes.iter().map(character).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_page_gives_its_own_letters() {
        let decode = |label, bytes| NameEncoding::parse("field", label).unwrap().decode(bytes);
        assert_eq!(decode("CP437", b"a\x9b\xe1\xff").unwrap(), "a¢ß\u{a0}");
        assert_eq!(decode("cp850", b"a\x9b\xe1\xff").unwrap(), "aøß\u{a0}");
        assert_eq!(decode("cp852", b"a\x9b\xe1\xff").unwrap(), "aŤß\u{a0}");
        assert_eq!(decode("cp932", b"\x95"), None);
        assert!(NameEncoding::parse("field", "utf-16").is_err());
    }
}
