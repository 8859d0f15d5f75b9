//! The vNPU templates of each chip.

/// Whether a template has the chip's video and image processors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dvpp {
    Share,
    All,
    None,
}

pub struct Template {
    pub name: &'static str,
    pub cores: u32,
    pub cpus: u32,
    pub dvpp: Dvpp,
}

pub struct Table {
    pub name: &'static str,
    /// The pod label `ring-controller.atlas`.
    pub family: &'static str,
    /// The AI cores that chips of this kind come with.
    pub cores: &'static [u32],
    pub cpus: u32,
    /// Of those with equally many cores, the one with fewer CPUs first.
    pub templates: &'static [Template],
}

const fn shared(name: &'static str, cores: u32, cpus: u32) -> Template {
    Template { name, cores, cpus, dvpp: Dvpp::Share }
}

pub const INFERENCE: &str = "310P";

pub const TABLES: [Table; 6] = [
    Table {
        name: INFERENCE,
        family: "ascend-310P",
        cores: &[8, 10],
        cpus: 7,
        templates: &[
            shared("vir01", 1, 1),
            shared("vir02_1c", 2, 1),
            shared("vir02", 2, 2),
            shared("vir04_3c", 4, 3),
            shared("vir04", 4, 4),
            Template { name: "vir04_3c_ndvpp", cores: 4, cpus: 3, dvpp: Dvpp::None },
            Template { name: "vir04_4c_dvpp", cores: 4, cpus: 4, dvpp: Dvpp::All },
        ],
    },
    Table {
        name: "910",
        family: "ascend-910",
        cores: &[30, 32],
        cpus: 14,
        templates: &[
            shared("vir02", 2, 1),
            shared("vir04", 4, 1),
            shared("vir08", 8, 3),
            shared("vir16", 16, 7),
        ],
    },
    Table {
        name: "910B2",
        family: "ascend-910b",
        cores: &[24, 25],
        cpus: 6,
        templates: &[
            shared("vir03_1c_8g", 3, 1),
            shared("vir06_1c_16g", 6, 1),
            shared("vir12_3c_32g", 12, 3),
        ],
    },
    Table {
        name: "910B3",
        family: "ascend-910b",
        cores: &[20],
        cpus: 6,
        templates: &[shared("vir05_1c_16g", 5, 1), shared("vir10_3c_32g", 10, 3)],
    },
    Table {
        name: "910B4",
        family: "ascend-910b",
        cores: &[20],
        cpus: 6,
        templates: &[
            shared("vir05_1c_8g", 5, 1),
            shared("vir10_3c_16g", 10, 3),
            Template { name: "vir10_3c_16g_nm", cores: 10, cpus: 3, dvpp: Dvpp::None },
            Template { name: "vir10_4c_16g_m", cores: 10, cpus: 4, dvpp: Dvpp::All },
        ],
    },
    Table {
        name: "A3",
        family: "ascend-910b",
        cores: &[24],
        cpus: 6,
        templates: &[shared("vir06_1c_16g", 6, 1), shared("vir12_3c_32g", 12, 3)],
    },
];

/// By the node's labels: its chip's name, and its server type without the cores.
pub fn table_of(chip: &str, server: &str, cores: u32) -> Option<&'static Table> {
    let name = match (chip, server) {
        (_, "Ascend310P") => INFERENCE,
        (_, "Ascend910A3") if cores == 24 => "A3",
        ("910B3" | "910B4-1", _) | (_, "Ascend910A3") => "910B3",
        ("910B1" | "910B2" | "910B2C", _) => "910B2",
        ("910B4", _) => "910B4",
        _ => "910",
    };
    TABLES.iter().find(|table| table.name == name && table.cores.contains(&cores))
}
