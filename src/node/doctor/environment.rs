//! Where `cistern doctor` runs, which decides what it can expect to find.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Environment {
    /// On a node's host. The image will bring the tools.
    BeforeInstalling,
    /// In Cistern's node pod, which sees the host through process 1.
    InPod,
    /// On a machine that is to run `cistern standalone`, and needs every tool itself.
    Standalone,
}
