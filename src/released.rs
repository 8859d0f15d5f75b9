//! Several released names are those of enum variants, so a rename would change them silently.

use std::path::Path;

use strum::VariantNames;

use crate::doctor::Check;
use crate::model::Hurdle;
use crate::model::{ClosedReason, FaultLevel, Reason};

fn sources(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => {
            std::fs::read_to_string(path).unwrap()
        }
        Err(_) => String::new(),
    }
}

#[test]
fn every_released_name_is_still_in_use() {
    let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    for line in include_str!("../tests/cluster/released/names.txt").lines() {
        let (kind, names) = line.split_once(": ").unwrap();
        let exists = |name: &&str| match kind {
            "reasons" => Reason::VARIANTS.contains(name) || Hurdle::VARIANTS.contains(name),
            "closed" => ClosedReason::VARIANTS.contains(name),
            "checks" => Check::VARIANTS.contains(name),
            "levels" => FaultLevel::VARIANTS.contains(name),
            _ => sources.contains(&format!("\"{name}\"")),
        };
        assert_eq!(names.split(' ').find(|name| !exists(name)), None, "of the {kind}");
    }
}
