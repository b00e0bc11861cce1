//! A busy application. It writes a counter to several places in turn and syncs each before the next,
//! so at any one instant the values fall from first place to last, by at most one in all.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::JoinHandle,
    time::Instant,
};

use super::{Volume, eventually, pause_after};

pub struct Writer {
    done: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// Past the canary, and far enough apart that a copy made front to back meets them at different times.
fn place(volume: &Volume, slot: u64) -> (String, u64) {
    if volume.is_block() {
        (volume.target.clone(), (2 + slot * 8) << 20)
    } else {
        (volume.file(&format!("counter-{slot}")), 0)
    }
}

pub fn counter_at(volume: &Volume, slot: u64) -> u64 {
    let ((path, offset), mut bytes) = (place(volume, slot), [0; 8]);
    File::open(path).unwrap().read_exact_at(&mut bytes, offset).unwrap();
    u64::from_le_bytes(bytes)
}

impl Writer {
    pub async fn start(places: &[(&Volume, u64)]) -> Self {
        let open =
            |(path, offset)| (File::options().write(true).create(true).truncate(false).open(path).unwrap(), offset);
        let files: Vec<(File, u64)> = places.iter().map(|(volume, slot)| open(place(volume, *slot))).collect();
        let (done, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (counted, stopped) = (done.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            for count in (1_u64..).take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let start = Instant::now();
                for (file, offset) in &files {
                    file.write_all_at(&count.to_le_bytes(), *offset).and_then(|()| file.sync_all()).unwrap();
                }
                counted.store(count, Ordering::SeqCst);
                std::thread::sleep(pause_after(start, 20));
            }
        });
        let writer = Self { done, stop, thread: Some(thread) };
        writer.await_progress().await;
        writer
    }

    /// Shows that nothing is holding its writes, and returns a value that every place has.
    pub async fn await_progress(&self) -> u64 {
        let before = self.done.load(Ordering::SeqCst);
        eventually("the writer go on", async || self.done.load(Ordering::SeqCst) > before + 1).await;
        self.done.load(Ordering::SeqCst)
    }

    pub async fn finish(mut self) {
        self.await_progress().await;
        self.stop.store(true, Ordering::SeqCst);
        self.thread.take().unwrap().join().unwrap();
    }

    #[track_caller]
    pub fn assert_one_instant(values: &[u64], at_least: u64) {
        let (first, last) = (values[0], values[values.len() - 1]);
        assert!(
            values.is_sorted_by(|a, b| a >= b) && first - last <= 1 && last >= at_least,
            "{values:?}, after {at_least}"
        );
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
    }
}
