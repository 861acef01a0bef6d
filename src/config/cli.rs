//! The command line and the environment, and what is generated from the same definitions: `--help`,
//! shell completions and the man page. Values are only collected here; loading understands them.

use std::ffi::{OsStr, OsString};

use clap::builder::{PossibleValue, TypedValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use clap_complete::Shell;

use super::resolve::Sources;
use super::settings::{self, Setting};
use super::table::{self, Arity, Content, Entry, Origin, Table, Value};
use super::{header_syntax, pointers};
#[cfg(any(test, fuzzing))]
use crate::error::Error;

const PROGRAM: &str = env!("CARGO_PKG_NAME");

const DIRECTORY: &str = "directory";

const EPILOGUE: &str = "\
A SIZE reads like 64MiB, and a TIME like 500ms, 10s or 365d. Each flag --some-name is also the \
variable POOLED_STATIC_SOME_NAME and the key some-name in the config file. Flags override \
variables, which override the file.

Examples:
  Serve a directory at http://127.0.0.1:8080/
    pooled-static ./www
  Share a folder with your network
    pooled-static ~/Public --listen :8000 --listing
  Serve a single-page app
    pooled-static dist --spa --immutable '/assets/**'
  Serve a site that was built for Netlify
    pooled-static dist --rules-files
  Find out why a URL gets the answer that it does
    pooled-static --config site.toml explain /docs/

Signals: SIGHUP reloads the configuration, SIGUSR1 reopens the access log, and SIGINT or SIGTERM \
finishes the responses under way and exits.";

/// What the process was asked to do, and with which settings.
#[derive(Debug)]
pub struct Invocation {
    /// What to do.
    pub action: Action,
    /// Where the settings come from.
    pub sources: Sources,
}

/// What the process was asked to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Run the server.
    Serve,
    /// Validate the configuration.
    Check,
    /// Show how a request would be answered.
    Explain {
        /// A URL, or a bare path.
        url: String,
        /// The request's headers.
        headers: Vec<(String, String)>,
    },
    /// Ask a running server's admin listener whether it is alive.
    Healthcheck,
    /// Write these bytes, completions or the man page, to standard output.
    Print(Vec<u8>),
}

/// Reads the process's arguments and environment. For `--help`, `--version` or a usage error, it
/// prints and exits.
pub fn invocation() -> Invocation {
    let matches = command().try_get_matches().unwrap_or_else(|error| with_pointer(error).exit());
    Invocation::new(&matches, |name| std::env::var_os(name))
}

/// For another server's flag, clap would suggest whichever of ours is spelt most like it.
fn with_pointer(error: clap::Error) -> clap::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    match (error.kind(), pointers::for_flag(&flag)) {
        (kind @ ErrorKind::UnknownArgument, Some(hint)) => {
            clap::Error::raw(kind, format!("there is no flag {flag}\n  {hint}\n"))
        }
        _ => error,
    }
}

impl Invocation {
    pub(super) fn new(matches: &ArgMatches, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let flags = table(Origin::Flag, |setting| flag_values(matches, setting));
        let variables = table(Origin::Variable, |setting| {
            variable_values(setting, variable(&table::variable(setting.name)).unwrap_or_default())
        });
        Self { action: action(matches), sources: Sources { flags, variables } }
    }
}

#[cfg(any(test, fuzzing))]
impl Sources {
    /// Sources made of `args` alone, which do not start with the program's name.
    pub fn from_args(args: &[&str]) -> Result<Self, Error> {
        let matches = command().no_binary_name(true).try_get_matches_from(args);
        Ok(Invocation::new(&matches.map_err(Error::new)?, |_| None).sources)
    }
}

pub(super) fn command() -> Command {
    // Not clap's global flags: with those, a repeatable flag after the subcommand would discard
    // its values from before it.
    let configured = |name: &'static str, about: &'static str| {
        let quiet = |setting| flag(setting).hide_short_help(true).hide_long_help(true);
        let note = format!("Takes the same flags as the server; see {PROGRAM} --help.");
        Command::new(name).about(about).args(settings::ALL.iter().map(quiet)).after_help(note)
    };
    let directory = Arg::new(DIRECTORY)
        .value_name("DIR")
        .value_parser(value_parser!(OsString))
        .value_hint(ValueHint::DirPath)
        .conflicts_with(settings::ROOT.name)
        .help("The directory to serve, as with --root; write ./check for one named like a command");
    let url = Arg::new("url").value_name("URL").required(true).help("A URL, or only its path");
    let request_header = Arg::new("request-header")
        .short('H')
        .value_name("HEADER")
        .action(ArgAction::Append)
        .value_parser(header_syntax::split)
        .help("Send this request header, written as 'Name: value' [repeatable]");
    let shell =
        Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));

    Command::new(PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EPILOGUE)
        .max_term_width(110)
        .disable_help_subcommand(true)
        .arg(&directory)
        .args(settings::ALL.iter().map(flag))
        .subcommands([
            configured("check", "Validate the configuration, and exit").arg(&directory),
            configured("explain", "Show how a URL would be answered, with no server running")
                .args([url, directory, request_header]),
            configured("healthcheck", "Exit with 0 if the server at --admin is alive"),
            Command::new("completions").about("Print a shell's completion script").arg(shell),
            Command::new("man").about("Print the man page"),
        ])
}

fn flag(setting: &Setting) -> Arg {
    let mut help = setting.help.trim().to_owned();
    if let Some(default) = setting.default.filter(|_| setting.arity != Arity::Switch) {
        help += &format!(" [default: {default}]");
    }
    if setting.arity.repeats() {
        help += " [repeatable]";
    }
    let flag = Arg::new(setting.name)
        .long(setting.name)
        .short((setting.name == settings::PORT.name).then_some('p'))
        .help(help)
        .help_heading(setting.heading)
        .action(ArgAction::Append)
        .allow_negative_numbers(true)
        .value_name(setting.placeholder)
        .value_parser(Unchecked { placeholder: setting.placeholder })
        .hide_possible_values(true)
        .value_hint(match setting.placeholder {
            "DIR" => ValueHint::DirPath,
            "FILE" => ValueHint::FilePath,
            _ => ValueHint::Other,
        });
    match setting.arity {
        Arity::Switch => flag.num_args(0..=1).require_equals(true).default_missing_value("on"),
        _ => flag,
    }
}

/// Accepts any value, and offers the words of a placeholder such as `N|auto` as completions.
#[derive(Clone)]
struct Unchecked {
    placeholder: &'static str,
}

impl TypedValueParser for Unchecked {
    type Value = OsString;

    fn parse_ref(
        &self,
        _: &Command,
        _: Option<&Arg>,
        raw: &OsStr,
    ) -> clap::error::Result<OsString> {
        Ok(raw.to_owned())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let words = self.placeholder.split('|').filter(|word| word.starts_with(char::is_lowercase));
        self.placeholder.contains('|').then(|| Box::new(words.map(PossibleValue::new)) as _)
    }
}

fn action(matches: &ArgMatches) -> Action {
    let mut page = Vec::new();
    match matches.subcommand() {
        None => return Action::Serve,
        Some(("check", _)) => return Action::Check,
        Some(("healthcheck", _)) => return Action::Healthcheck,
        Some(("explain", args)) => {
            let url = args.get_one("url").cloned().expect("clap requires the URL");
            let headers = args.get_many("request-header").unwrap_or_default().cloned().collect();
            return Action::Explain { url, headers };
        }
        Some(("completions", args)) => {
            let shell: Shell = *args.get_one("shell").expect("clap requires the shell");
            clap_complete::generate(shell, &mut command(), PROGRAM, &mut page);
        }
        Some(_) => man_page().render(&mut page).expect("a Vec takes it all"),
    }
    Action::Print(page)
}

/// Describes the subcommands in place, where clap would refer to a page for each.
fn man_page() -> clap_mangen::Man {
    let (mut command, mut text) = (command(), "Commands:\n".to_owned());
    command.build();
    for sub in command.get_subcommands_mut() {
        let usage = sub.render_usage().to_string().replace("Usage: ", "");
        text += &format!("  {usage}\n    {}\n", sub.get_about().unwrap_or_default());
        for arg in sub.get_arguments().filter(|arg| arg.get_long().is_none()) {
            text.extend(arg.get_help().map(|help| format!("      {arg}: {help}\n")));
        }
    }
    clap_mangen::Man::new(
        command.mut_subcommands(|sub| sub.hide(true)).after_help(text + "\n" + EPILOGUE),
    )
}

/// The table of the settings for which `values` has any. Of several where one is expected, the
/// last counts, so a flag added to an alias or a script overrides it.
fn table(origin: Origin, values: impl Fn(&Setting) -> Vec<OsString>) -> Table {
    let entry = |setting: &Setting| {
        let mut values = values(setting);
        let last = values.len().checked_sub(1)?;
        let kept = values.drain(if setting.arity.repeats() { 0.. } else { last.. });
        let content = Content::Values(kept.map(|raw| Value::new(raw, origin.clone())).collect());
        Some(Entry { name: setting.name.to_owned(), origin: origin.clone(), content })
    };
    Table { entries: settings::ALL.iter().filter_map(entry).collect(), origin }
}

fn flag_values(matches: &ArgMatches, setting: &Setting) -> Vec<OsString> {
    let levels = [matches].into_iter().chain(matches.subcommand().map(|(_, after)| after));
    let ids = [setting.name]
        .into_iter()
        .chain((setting.name == settings::ROOT.name).then_some(DIRECTORY));
    let values =
        levels.flat_map(|level| ids.clone().filter_map(|id| level.try_get_many(id).ok()?));
    values.flatten().cloned().collect()
}

/// An empty variable counts as unset, and a repeatable setting takes one value a line.
fn variable_values(setting: &Setting, raw: OsString) -> Vec<OsString> {
    let text = raw.to_string_lossy();
    // Kubernetes sets POOLED_STATIC_PORT=tcp://... in every pod beside a Service of our name.
    if text.trim().is_empty() || (setting.name == settings::PORT.name && text.starts_with("tcp://"))
    {
        Vec::new()
    } else if setting.arity.repeats() {
        text.lines().filter(|line| !line.trim().is_empty()).map(OsString::from).collect()
    } else {
        vec![raw]
    }
}
