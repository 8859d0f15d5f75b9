//! The real binary against real etcd, kube-apiserver and kube-scheduler processes.
//! Only the kubelet and the device plugin are stand-ins.

#[macro_use]
mod harness;

mod ascend;
mod bad_input;
mod commands;
mod faults;
mod gangs;
mod hand_over;
mod ledger;
mod metax;
mod mixed;
mod scheduler;
mod settings;
mod slices;
mod volcano;
