//! A seccomp filter that hides the holes of sparse files from a program.

use std::io;

use nix::libc::{ENOTSUP, SEEK_DATA, SYS_lseek};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Makes `lseek(SEEK_DATA)` fail with `ENOTSUP`.
///
/// The filter holds for the calling thread and for the programs that it starts, and cannot be undone.
pub fn refuse_seek_data() -> io::Result<()> {
    let program = seek_data_filter().map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn seek_data_filter() -> Result<BpfProgram, BackendError> {
    const WHENCE: u8 = 2;
    let seeks_data =
        SeccompCondition::new(WHENCE, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, SEEK_DATA.unsigned_abs().into())?;
    let rules = [(SYS_lseek, vec![SeccompRule::new(vec![seeks_data])?])];
    let refusal = SeccompAction::Errno(ENOTSUP.unsigned_abs());
    SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rustix::{
        fs::{SeekFrom, seek},
        io::Errno,
    };

    use super::*;

    #[test]
    fn only_the_search_for_data_is_refused() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"data").unwrap();
        let seeks = || [SeekFrom::Data(0), SeekFrom::Hole(0), SeekFrom::Start(2)].map(|to| seek(&file, to));
        let filtered = std::thread::scope(|scope| {
            let thread = scope.spawn(|| refuse_seek_data().map(|()| seeks()));
            thread.join().unwrap().unwrap()
        });
        assert_eq!(filtered, [Err(Errno::NOTSUP), Ok(4), Ok(2)]);
        assert_eq!(seeks(), [Ok(0), Ok(4), Ok(2)], "other threads have no filter");
    }
}
