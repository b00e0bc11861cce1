//! The cluster tests: the chart and the image, with the real sidecars, kubelet and containerd.
//! Each module is one scenario, which `tests/e2e/run NAME` runs in the lab. Scenarios stop Cistern's processes and
//! count all storage on a node, so only one runs at a time.

mod adoption;
mod backups;
mod claims_deleted_mid_create;
mod disasters;
mod encryption;
mod full_share;
mod get_started;
mod leaving_a_node;
mod main_job;
mod no_leaks;
mod operations;
mod read_write_many;
mod replicas;
mod round_trip;
mod self_care;
mod selinux;
mod share_access;
mod shared_volumes;
mod support;
mod upgrade;
mod volume_life;
mod wrong_kubelet_dir;
