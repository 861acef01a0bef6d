//! The ways in which people and programs change a file that is being served.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use fastrand::Rng;

use super::versions::{History, PERIOD, Passage, Version};
use crate::support::{CODINGS, Dir, KIB, MIB, Mapping, encode, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Rename,
    /// Swaps a link to a new release, and removes the old one at once.
    LinkSwap,
    /// Renames the file and its siblings in any order, and leaves some siblings stale.
    Siblings,
    Cp,
    Rsync,
    /// Makes the calls of `rsync --inplace`, with pauses.
    Overwrite,
    Truncate,
    Append,
    Mmap,
}

impl Writer {
    pub const ALL: [Writer; 9] = {
        use Writer::*;
        [Rename, LinkSwap, Siblings, Cp, Rsync, Overwrite, Truncate, Append, Mmap]
    };

    pub fn writes_in_place(self) -> bool {
        !matches!(self, Writer::Rename | Writer::LinkSwap | Writer::Siblings)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Small,
    Large,
    /// Far larger than a socket's buffers, and left alone for so long that it goes by `sendfile`.
    Settled,
}

/// One file and its one writer.
pub struct Subject {
    pub writer: Writer,
    pub size: Size,
    pub target: String,
    pub history: History,
    /// How many bodies readers have begun to take.
    pub downloads: AtomicUsize,
    dir: Dir,
    name: &'static str,
}

impl Subject {
    pub fn new(root: &Dir, writer: Writer, size: Size, random: &mut Rng) -> Subject {
        let directory = format!("{writer:?}-{size:?}");
        let name = if size == Size::Settled { "live/file.bin" } else { "live/file.txt" };
        let (target, dir) = (format!("/{directory}/{name}"), root.dir(directory));
        dir.link("live", dir.dir("first").path());
        let (history, downloads) = Default::default();
        let subject = Subject { writer, size, target, history, downloads, dir, name };
        subject.rename_in(&subject.successor(random));
        subject
    }

    pub fn change(&self, random: &mut Rng) {
        let Subject { dir, name, history, .. } = self;
        let (old, new) = (history.current(), self.successor(random));
        match self.writer {
            Writer::Rename => self.rename_in(&new),
            Writer::LinkSwap => {
                let withdrawn = std::fs::read_link(dir.join("live")).unwrap();
                let release = dir.dir(random.u64(..).to_string());
                release.write(&name["live/".len()..], new.whole());
                history.record(&new, Passage::None, || _ = dir.link("live", release.path()));
                dir.remove(withdrawn);
            }
            Writer::Siblings => {
                let mut steps = [None, Some(CODINGS[0]), Some(CODINGS[1]), Some(CODINGS[2])];
                random.shuffle(&mut steps);
                for step in steps {
                    let Some((coding, extension)) = step else {
                        self.rename_in(&new);
                        continue;
                    };
                    let content = if random.u8(..3) == 0 { &old } else { &new };
                    dir.replace(format!("{name}.{extension}"), encode(coding, &content.whole()));
                }
            }
            Writer::Cp => self.copy_in(&new, Passage::Prefixes(0), &["cp"]),
            Writer::Rsync => {
                self.copy_in(&new, Passage::Overlay, &["rsync", "--inplace", "--ignore-times"])
            }
            Writer::Overwrite => history.record(&new, Passage::Overlay, || {
                let mut file = dir.edit(name);
                write_in_steps(&mut file, &new.whole(), random);
                file.set_len(new.len() as u64).unwrap();
            }),
            Writer::Truncate => {
                let cut = old.truncated(random.usize(old.len() / 2..=old.len()));
                history.record(&cut, Passage::None, || {
                    dir.edit(name).set_len(cut.len() as u64).unwrap()
                });
                pause(random);
                self.append(new.len(), random);
            }
            // A log is rotated when it has grown.
            Writer::Append if old.len() > self.lengths().end => self.rename_in(&new),
            Writer::Append => self.append(old.len() + random.usize(1..64 * KIB), random),
            Writer::Mmap => self.write_through_a_mapping(&old, random),
        }
    }

    fn lengths(&self) -> Range<usize> {
        match self.size {
            Size::Small => 300..400 * KIB,
            Size::Large => MIB + 1..3 * MIB,
            Size::Settled => 48 * MIB..56 * MIB,
        }
    }

    /// Often it starts as the current version does, or has its length, so that it is hard to tell.
    fn successor(&self, random: &mut Rng) -> Version {
        let (old, lengths) = (self.history.current(), self.lengths());
        let length = match random.u8(..4) {
            0 if lengths.contains(&old.len()) => old.len(),
            1 if self.size == Size::Small => random.usize(lengths.start..16 * KIB),
            _ => random.usize(lengths),
        };
        let kept = if random.bool() { random.usize(..length) } else { 0 };
        old.truncated(kept).extended(length, random.usize(..PERIOD))
    }

    fn rename_in(&self, new: &Version) {
        self.dir.write("next", new.whole());
        self.history.record(new, Passage::None, || _ = self.dir.rename("next", self.name));
    }

    fn copy_in(&self, new: &Version, passage: Passage, program: &[&str]) {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args(["next", self.name]).current_dir(self.dir.path());
        self.dir.write("next", new.whole());
        self.history.record(new, passage, || _ = run(&mut command).succeeded());
    }

    fn append(&self, length: usize, random: &mut Rng) {
        let old = self.history.current();
        let new = old.clone().extended(length, random.usize(..PERIOD));
        let mut file = File::options().append(true).open(self.dir.join(self.name)).unwrap();
        self.history.record(&new, Passage::Prefixes(old.len()), || {
            write_in_steps(&mut file, &new.bytes(old.len()..new.len()), random);
        });
    }

    /// Stores single bytes all through the file. The write lasts until the close, which is all that
    /// the kernel reports, and which comes well within the second that the server may lag.
    fn write_through_a_mapping(&self, old: &Version, random: &mut Rng) {
        let store = |on: &Version, at, shift| on.truncated(at).extended(at + 1, shift).over(on);
        let places: Vec<_> = (0..8).map(|eighth| (old.len() - 1) * eighth / 7).collect();
        let first =
            places.iter().fold(old.clone(), |on, &at| store(&on, at, random.usize(..PERIOD)));
        let second = store(&first, 0, random.usize(..PERIOD));
        let mut mapping = Mapping::of(self.dir.join(self.name));
        self.history.record_unfinished(&first, Passage::Mapped, || {
            places.iter().for_each(|&at| mapping.write(at, &first.bytes(at..at + 1)));
        });
        pause(random);
        // A second store to a page leaves no trace in the times, by which large files are tagged.
        let last = if self.size == Size::Small { &second } else { &first };
        self.history.record(last, Passage::Mapped, || {
            mapping.write(0, &last.bytes(0..1));
            drop(mapping);
        });
    }
}

fn pause(random: &mut Rng) {
    std::thread::sleep(Duration::from_millis(random.u64(..40)));
}

fn write_in_steps(file: &mut File, bytes: &[u8], random: &mut Rng) {
    for step in bytes.chunks(bytes.len() / random.usize(1..6) + 1) {
        file.write_all(step).unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..3)));
    }
}
