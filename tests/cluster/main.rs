//! The real binary against real etcd, kube-apiserver and kube-scheduler processes.
//! Only the kubelet and the device plugin are stand-ins.

#[macro_use]
mod harness;

mod ascend;
mod bad_input;
mod chaos;
mod chart;
mod commands;
mod evictions;
mod failover;
mod faults;
mod gangs;
mod hand_over;
mod ledger;
mod metax;
mod mixed;
mod quotas;
mod scheduler;
mod settings;
mod slices;
mod volcano;
