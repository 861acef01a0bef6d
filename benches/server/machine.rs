//! The machine: its programs, CPUs and limits. Whatever is missing is named, with its remedy.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, fs};

use crate::Result;

pub struct Machine {
    /// The servers' CPU and the clients', unless they are unpinned.
    pub cpus: Option<[usize; 2]>,
    /// How many descriptors this process and its children may each have.
    pub descriptors: usize,
}

#[derive(Clone, Copy)]
pub enum Role {
    Server,
    Client,
}

impl Machine {
    /// Checks for the tools that every run needs, and raises the descriptor limit.
    pub fn new(pinned: bool) -> Result<Machine> {
        let tools = [
            ("wrk", "wrk"),
            ("h2load", "nghttp2-client"),
            ("taskset", "util-linux"),
            ("prlimit", "util-linux"),
        ];
        let missing: Vec<_> = (tools.iter().filter(|(tool, _)| find(tool).is_none()))
            .map(|(tool, package)| format!("{tool} (Debian's package is {package})"))
            .collect();
        if !missing.is_empty() {
            return Err(format!("not on PATH: {}", missing.join(", ")).into());
        }
        let cpus = if pinned { Some(two_cpus()?) } else { None };
        Ok(Machine { cpus, descriptors: raise_descriptor_limit()? })
    }

    pub fn command(&self, role: Role, program: impl AsRef<OsStr>) -> Command {
        let Some(cpus) = self.cpus else { return Command::new(program) };
        let mut command = Command::new("taskset");
        command.args(["-c", &cpus[role as usize].to_string()]).arg(program);
        command
    }
}

/// Looks on PATH, and in /usr/sbin, where Debian keeps servers out of a user's PATH.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories.map(|directory| directory.join(program)).find(|file| file.is_file())
}

/// All that a program prints on either stream; nothing if it cannot be run.
pub fn output(program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let bytes = output.map(|output| [output.stdout, output.stderr].concat()).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim().into()
}

/// The first dotted number that a program prints when asked with `flag`.
pub fn version(program: impl AsRef<OsStr>, flag: &str) -> String {
    let text = output(program, &[flag]);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.find(|number| number.contains('.')).unwrap_or("of unknown version").into()
}

/// What follows `name` on its line of a file in /proc.
pub fn proc_field(file: impl AsRef<Path>, name: &str) -> Result<String> {
    let file = Path::new("/proc").join(file);
    let text = fs::read_to_string(&file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    let value = value.ok_or_else(|| format!("{} has no {name}", file.display()))?;
    Ok(value.trim_start_matches([':', ' ', '\t']).trim_end().into())
}

/// A size from a file in /proc, in MiB.
pub fn proc_mib(file: impl AsRef<Path>, name: &str) -> Result<f64> {
    Ok(proc_field(file, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

pub fn hardware() -> String {
    let model = proc_field("cpuinfo", "model name").unwrap_or_else(|_| env::consts::ARCH.into());
    let memory = proc_mib("meminfo", "MemTotal").unwrap_or(f64::NAN) / 1024.0;
    let cpus = pooled_static::pool::sizing::cores();
    format!("{cpus} CPUs ({model}), {memory:.0} GiB, Linux {}", version("uname", "-r"))
}

fn two_cpus() -> Result<[usize; 2]> {
    let mut cpus = Vec::new();
    for span in proc_field("self/status", "Cpus_allowed_list")?.split(',') {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        cpus.extend(first.parse::<usize>()?..=last.parse()?);
    }
    Ok(*cpus.first_chunk().ok_or("pinning takes two CPUs; try --unpinned")?)
}

fn raise_descriptor_limit() -> Result<usize> {
    let limit = |column| -> Result<usize> {
        let limits = proc_field("self/limits", "Max open files")?;
        Ok(limits.split_whitespace().nth(column).unwrap_or_default().parse()?)
    };
    // Some servers size their tables by the limit, so it is the same wherever it can be.
    let wanted = limit(1)?.min(20_000);
    output("prlimit", &[&format!("--pid={}", process::id()), &format!("--nofile={wanted}:")]);
    limit(0)
}
