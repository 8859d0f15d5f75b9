//! The real binary against real etcd, kube-apiserver and kube-scheduler processes.
//! Only the kubelet and the device plugin are stand-ins.

// Which tests are ignored is settled when they are compiled. Reading the variables here makes
// cargo compile them again when one changes.
const _: [Option<&str>; 7] = [
    option_env!("AUTOSCALER_BIN"),
    option_env!("HAMI_BIN"),
    option_env!("HAMI_PLUGIN_BIN"),
    option_env!("IMAGE_ARCHIVE"),
    option_env!("RELEASED_BIN"),
    option_env!("VGPU_PLUGIN_BIN"),
    option_env!("VOLCANO_BIN"),
];

#[macro_use]
mod harness;

mod ascend;
mod bad_input;
mod chaos;
mod commands;
mod docs;
mod doctor;
mod dra;
mod explain;
mod failover;
mod faults;
mod gangs;
mod hand_over;
mod install;
mod ledger;
mod liveness;
mod make_room;
mod metax;
mod mixed;
mod monitoring;
mod page;
mod quotas;
mod recovery;
mod released;
mod scheduler;
mod settings;
mod slices;
mod snapshots;
mod unmatched;
mod vendors;
mod volcano;
