//! Reads the mount table (proc_pid_mountinfo(5)).

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::http::fields::decimal;

pub const TABLE: &str = "/proc/self/mountinfo";

/// What a file system can be relied on for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FileSystem {
    /// It reports every change, keeps inode numbers, and writes mapped pages back.
    Disk,
    /// The same, but a mapping can be written to for ever without a trace.
    Memory,
    /// NFS, FUSE, FAT and all the rest: it may be slow, change unreported, and have several spellings for a name.
    #[default]
    Foreign,
}

impl FileSystem {
    fn of_type(name: &[u8]) -> Self {
        match name {
            b"ext2" | b"ext3" | b"ext4" | b"xfs" | b"btrfs" | b"f2fs" | b"zfs" | b"bcachefs"
            | b"overlay" | b"squashfs" | b"erofs" => Self::Disk,
            b"tmpfs" | b"ramfs" | b"rootfs" => Self::Memory,
            _ => Self::Foreign,
        }
    }

    pub fn is_local(self) -> bool {
        self != Self::Foreign
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MountPoint {
    pub id: u64,
    pub path: PathBuf,
    pub file_system: FileSystem,
}

/// Longest path first, and of two mounts on one path the upper. Without `/proc`, all storage counts as one mount.
pub fn current() -> Vec<MountPoint> {
    let mut mounts = parse(&std::fs::read(TABLE).unwrap_or_default());
    // In a chroot the table may have no line for the root.
    mounts.push(MountPoint { id: u64::MAX, path: "/".into(), file_system: FileSystem::Foreign });
    mounts
}

fn parse(table: &[u8]) -> Vec<MountPoint> {
    let parse_line = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        let (id, parent) = (decimal(fields.next()?)?, decimal(fields.next()?)?);
        let path = unescape(fields.nth(2)?);
        let kind = fields.skip_while(|&field| field != b"-").nth(1)?;
        Some((MountPoint { id, path, file_system: FileSystem::of_type(kind) }, parent))
    };
    let mut mounts =
        visible(&table.split(|&byte| byte == b'\n').filter_map(parse_line).collect::<Vec<_>>());
    mounts.sort_by_key(|mount| mount.path.as_os_str().len());
    mounts.reverse();
    mounts
}

/// Leaves out those that a later mount on a directory above them has covered. Each comes with its parent's id.
fn visible(mounts: &[(MountPoint, u64)]) -> Vec<MountPoint> {
    let by_id: HashMap<_, _> = mounts.iter().map(|entry| (entry.0.id, entry)).collect();
    let places: HashSet<(u64, &Path)> =
        mounts.iter().map(|(mount, parent)| (*parent, &*mount.path)).collect();
    // A mount on `/` covers nothing for a process that has its root already.
    let is_covered = |(mount, parent): &(MountPoint, u64)| {
        mount
            .path
            .ancestors()
            .skip(1)
            .any(|above| above != "/" && places.contains(&(*parent, above)))
    };
    let parent = |(mount, parent): &&(MountPoint, u64)| {
        by_id.get(parent).copied().filter(|_| *parent != mount.id)
    };
    let lineage = |entry| std::iter::successors(Some(entry), parent).take(mounts.len());
    mounts
        .iter()
        .filter(|entry| !lineage(entry).any(is_covered))
        .map(|(mount, _)| mount.clone())
        .collect()
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        path.push(octal.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend_from_slice(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeper_and_later_mounts_come_first_with_their_names_unescaped() {
        let table = b"1 0 8:1 / / rw - ext4 a rw\n2 1 0:5 / /my\\040disk rw - nfs b rw\n3 2 0:6 / /my\\040disk rw - fuse c rw\n";
        let mounts: Vec<_> = parse(table).into_iter().map(|mount| (mount.id, mount.path)).collect();
        assert_eq!(mounts, [(3, "/my disk".into()), (2, "/my disk".into()), (1, "/".into())]);
    }

    #[test]
    fn a_covered_mount_is_left_out_with_those_below_it() {
        let table = b"1 1 8:1 / / rw shared:1 - xfs a rw\n2 1 0:5 / /h/k rw - tmpfs b rw\n3 2 0:6 / /h/k/m rw - tmpfs c rw\n\
            4 1 0:7 / /h rw - nfs4 d rw\n5 4 0:8 / /h/n rw - tmpfs e rw\n";
        let mounts: Vec<_> = parse(table)
            .into_iter()
            .map(|mount| (mount.id, mount.file_system.is_local()))
            .collect();
        assert_eq!(mounts, [(5, true), (4, false), (1, true)]);
    }
}
