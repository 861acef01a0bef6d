//! What a server's process uses, read from `/proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::support::{KIB, MIB, PATIENCE, Server, wait_until};

pub struct Usage(PathBuf);

impl Usage {
    pub fn of(server: &Server) -> Usage {
        Usage(format!("/proc/{}", server.pid()).into())
    }

    pub fn descriptors(&self) -> usize {
        self.open_files().len()
    }

    #[track_caller]
    pub fn wait_for_descriptors(&self, at_most: usize) {
        let start = Instant::now();
        wait_until("descriptors to close", || {
            let open: Vec<_> = self.open_files().into_iter().map(|(_, target)| target).collect();
            let is_late = start.elapsed() > PATIENCE / 2;
            assert!(open.len() <= at_most || !is_late, "expected {at_most} descriptors: {open:?}");
            open.len() <= at_most
        });
    }

    /// Resident memory, plus memory files, which the resident size leaves out.
    pub fn memory(&self) -> usize {
        self.size("VmRSS") + self.memory_files()
    }

    pub fn peak_memory(&self) -> usize {
        self.size("VmHWM") + self.memory_files()
    }

    /// Runs `load`, and returns the most resident and shared memory that the process had meanwhile.
    pub fn peak_during(&self, load: impl FnOnce()) -> usize {
        let peak = AtomicUsize::new(0);
        let sample = |_, running: &dyn Fn() -> bool| {
            while running() {
                peak.fetch_max(self.memory(), Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(50));
            }
        };
        super::during(1, sample, load);
        peak.into_inner().max(self.size("VmHWM"))
    }

    /// Asserts that the process has never held more than 64 MiB beside a cache of `cache_size`.
    #[track_caller]
    pub fn stayed_bounded(&self, cache_size: usize) {
        let peak = self.peak_memory();
        println!("peak memory: {} MiB", peak / MIB);
        assert!(peak < cache_size + 64 * MIB, "the server grew to {} MiB", peak / MIB);
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(self.0.join("stat")).unwrap();
        // utime and stime, in hundredths of a second, are fields 14 and 15; the name is field 2.
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(10 * times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    /// Asserts that the process mostly sleeps for the next second.
    #[track_caller]
    pub fn does_not_spin(&self) {
        let before = self.cpu_time();
        std::thread::sleep(Duration::from_secs(1));
        let used = self.cpu_time() - before;
        assert!(used < Duration::from_millis(200), "used {used:?} of CPU with nothing to do");
    }

    /// Each thread's id and name.
    pub fn threads(&self) -> Vec<(String, String)> {
        let tasks = fs::read_dir(self.0.join("task")).unwrap().flatten();
        let ids = tasks.map(|task| task.file_name().into_string().unwrap());
        ids.map(|id| (id.clone(), self.thread_status(&id, "Name"))).collect()
    }

    pub fn thread_status(&self, id: &str, field: &str) -> String {
        self.field(&format!("task/{id}/status"), field)
    }

    pub fn status(&self, field: &str) -> String {
        self.field("status", field)
    }

    fn field(&self, file: &str, field: &str) -> String {
        let status = fs::read_to_string(self.0.join(file)).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("the server has died").trim().to_owned()
    }

    fn size(&self, field: &str) -> usize {
        self.status(field).trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
    }

    /// Each descriptor's link and what it points to.
    fn open_files(&self) -> Vec<(PathBuf, PathBuf)> {
        let links = fs::read_dir(self.0.join("fd")).unwrap().flatten().map(|entry| entry.path());
        links.filter_map(|link| Some((link.clone(), fs::read_link(link).ok()?))).collect()
    }

    fn memory_files(&self) -> usize {
        let mut files = self.open_files();
        files.retain(|(_, target)| target.to_string_lossy().starts_with("/memfd:"));
        let sizes = files.iter().filter_map(|(link, _)| fs::metadata(link).ok());
        sizes.map(|file| file.blocks() as usize * 512).sum()
    }
}
