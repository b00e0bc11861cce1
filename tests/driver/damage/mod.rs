//! Every kind of stored thing, emptied, cut short, full of garbage and from a newer version. Only its own volume may be
//! affected, it is reported by name, nothing is deleted because of it, and docs/recovery.md gives the way out.

mod cluster;
mod labels;
mod state;

use std::fs;

use crate::support::Driver;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Empty,
    CutShort,
    Garbage,
    Newer,
}

const HARMS: [Harm; 4] = [Harm::Empty, Harm::CutShort, Harm::Garbage, Harm::Newer];

impl Harm {
    /// What becomes of a JSON document.
    fn of(self, text: &str) -> Vec<u8> {
        match self {
            Self::Empty => Vec::new(),
            Self::CutShort => text.as_bytes()[..text.len() / 2].into(),
            Self::Garbage => {
                let mut noise = fastrand::Rng::with_seed(1);
                (0..3000).map(|_| noise.u8(..)).collect()
            }
            Self::Newer => {
                assert!(text.contains(r#""version":1"#), "{text}");
                text.replace(r#""version":1"#, r#""version":9"#).into()
            }
        }
    }

    fn befall(self, path: &str) {
        fs::write(path, self.of(&fs::read_to_string(path).unwrap())).unwrap();
    }
}

/// Takes a new volume through its whole life.
async fn assert_others_go_on(driver: &Driver) {
    let other = driver.volume("other").await;
    other.mount(driver).await;
    other.write_canary(2).unwrap();
    other.discard(driver).await;
    assert!(driver.available().await > 0);
}
