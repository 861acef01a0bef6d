//! Reads the mount table (proc_pid_mountinfo(5)).

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::http::fields::decimal;

pub const TABLE: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug, PartialEq)]
pub struct MountPoint {
    pub id: u64,
    pub path: PathBuf,
}

/// Longest path first, and of two mounts on one path the upper. Without `/proc`, all storage counts as one mount.
pub fn current() -> Vec<MountPoint> {
    let mut mounts = parse(&std::fs::read(TABLE).unwrap_or_default());
    // In a chroot the table may have no line for the root.
    mounts.push(MountPoint { id: u64::MAX, path: "/".into() });
    mounts
}

fn parse(table: &[u8]) -> Vec<MountPoint> {
    let parse_line = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(MountPoint { id: decimal(fields.next()?)?, path: unescape(fields.nth(3)?) })
    };
    let mut mounts: Vec<_> = table.split(|&byte| byte == b'\n').filter_map(parse_line).collect();
    mounts.sort_by_key(|mount| mount.path.as_os_str().len());
    mounts.reverse();
    mounts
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
}
