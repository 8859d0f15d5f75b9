use std::fmt;
use std::str::FromStr;

use super::Card;
use crate::text::counted;

/// The path between two cards, ordered by a planning bandwidth in GB/s.
///
/// The figures rank paths; they do not predict throughput. Any direct link beats any PCIe path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link(u16);

impl Link {
    pub const CROSS_NUMA: Self = Self(6);
    pub const SAME_NUMA: Self = Self(10);
    pub const HOST_BRIDGE: Self = Self(11);
    pub const SEVERAL_SWITCHES: Self = Self(12);
    pub const ONE_SWITCH: Self = Self(13);
    pub const SAME_BOARD: Self = Self(14);

    const LANE: u16 = 20;

    /// A card-to-card link of `lanes` bonded lanes.
    pub fn direct(lanes: u8) -> Self {
        Self(Self::LANE * u16::from(lanes.max(1)))
    }

    /// The path between cards of which nothing else is known.
    pub fn by_numa(a: &Card, b: &Card) -> Self {
        if a.numa == b.numa { Self::SAME_NUMA } else { Self::CROSS_NUMA }
    }

    /// Zero for a path over PCIe.
    pub fn lanes(self) -> u16 {
        self.0 / Self::LANE
    }

    pub fn is_direct(self) -> bool {
        self.lanes() > 0
    }

    /// What people who run this vendor's cards call the link.
    pub fn name(self, vendor: &str) -> String {
        match (vendor, self.lanes()) {
            (_, 0) => self.to_string(),
            ("NVIDIA", lanes) => format!("NVLink x{lanes}"),
            ("MetaX", lanes) => format!("MetaXLink x{lanes}"),
            ("Ascend", 1) => "HCCS".into(),
            ("Ascend", 2) => "switched HCCS or UB".into(),
            ("Ascend", 4) => "SIO".into(),
            (_, lanes) => format!("a direct link of {}", counted(lanes.into(), "lane")),
        }
    }

    pub fn bandwidth(self) -> u32 {
        self.0.into()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CROSS_NUMA => f.write_str("PCIe across NUMA nodes"),
            Self::SAME_NUMA => f.write_str("PCIe within a NUMA node"),
            Self::HOST_BRIDGE => f.write_str("one PCIe host bridge"),
            Self::SEVERAL_SWITCHES => f.write_str("several PCIe switches"),
            Self::ONE_SWITCH => f.write_str("one PCIe switch"),
            Self::SAME_BOARD => f.write_str("one board"),
            direct => write!(f, "direct x{}", direct.lanes()),
        }
    }
}

/// The link between every two cards of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinkMatrix {
    cards: usize,
    /// The lower triangle, row by row.
    links: Vec<Link>,
}

impl LinkMatrix {
    /// Asks `link` about each pair once, with the lower position first.
    pub fn from_fn(cards: usize, mut link: impl FnMut(usize, usize) -> Link) -> Self {
        let links = Self::pairs_of(cards).map(|(a, b)| link(a, b)).collect();
        Self { cards, links }
    }

    pub fn cards(&self) -> usize {
        self.cards
    }

    /// `a` and `b` are two different cards of the node.
    pub fn between(&self, a: usize, b: usize) -> Link {
        let (low, high) = (a.min(b), a.max(b));
        self.links[high * (high - 1) / 2 + low]
    }

    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, Link)> {
        Self::pairs_of(self.cards).zip(&self.links).map(|((a, b), &link)| (a, b, link))
    }

    fn pairs_of(cards: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..cards).flat_map(|high| (0..high).map(move |low| (low, high)))
    }
}

/// The cells of the vendors' link matrices.
impl FromStr for Link {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let named = [
            ("SYS", Self::CROSS_NUMA),
            ("SOC", Self::CROSS_NUMA),
            ("NODE", Self::SAME_NUMA),
            ("PHB", Self::HOST_BRIDGE),
            ("PXB", Self::SEVERAL_SWITCHES),
            ("PIX", Self::ONE_SWITCH),
            ("BOARD", Self::SAME_BOARD),
            ("HCCS", Self::direct(1)),
            ("HCCS_SW", Self::direct(2)),
            ("UB", Self::direct(2)),
            ("SIO", Self::direct(4)),
            ("MX", Self::direct(1)),
            ("NV1", Self::direct(1)),
        ];
        let upper = name.trim().to_uppercase();
        let lanes = ["NV", "MX"].iter().find_map(|prefix| upper.strip_prefix(prefix)?.parse().ok());
        let known = named.iter().find(|(known, _)| *known == upper).map(|&(_, link)| link);
        let bonded = lanes.filter(|lanes| (1..=64).contains(lanes)).map(Self::direct);
        known
            .or(bonded)
            .ok_or_else(|| crate::text::unknown("link", name, named.map(|(known, _)| known)))
    }
}
