//! What to type in place of what other servers take.

/// Other servers' flags, each group with its hint.
const FLAGS: &[(&[&str], &str)] = &[
    (
        &[
            "--host",
            "--bind",
            "--address",
            "--addr",
            "--interfaces",
            "--ip",
            "-a",
            "-b",
            "-i",
            "-l",
        ],
        "use --listen HOST:PORT, or --listen :8080 for all interfaces",
    ),
    (&["--cert", "--ssl-cert", "--cert-file", "-C"], "use --tls-cert FILE, with --tls-key FILE"),
    (&["--key", "--ssl-key", "--key-file", "-K"], "use --tls-key FILE, with --tls-cert FILE"),
    (&["--ssl", "--tls", "--https", "-S"], "use --tls-self-signed, --tls-cert or --acme DOMAIN"),
    (&["--single", "--render-spa", "--page-fallback", "-s"], "use --spa"),
    (&["--open", "-o"], "no browser is started; open the URL that the server prints"),
    (&["--dir", "--directory", "--path", "-d"], "name the directory alone, or use --root DIR"),
    (&["--browse", "--autoindex", "--directory-listing"], "use --listing"),
    (&["--hidden"], "use --dotfiles allow to serve dotfiles, or --hide GLOB to hide more"),
    (&["--username", "--password", "--basic-auth"], "use --auth USER:PASSWORD"),
    (&["--gzip", "--brotli", "-g"], "compression is on already; see --compress"),
    (&["-c"], "use --config FILE"),
];

pub(super) fn for_flag(flag: &str) -> Option<&'static str> {
    FLAGS.iter().find(|(flags, _)| flags.contains(&flag)).map(|(_, hint)| *hint)
}

/// For a root that does not exist.
pub(super) fn for_root(root: &std::path::Path) -> Option<String> {
    const COMMANDS: [&str; 5] = ["check", "explain", "healthcheck", "completions", "man"];
    let name = root.file_name()?.to_str()?;
    match name.parse::<u16>() {
        Ok(port) => Some(format!("for a port, use --port {port}")),
        Err(_) if name == "help" => Some("for help, use --help".to_owned()),
        Err(_) => {
            let meant = COMMANDS.iter().find(|it| strsim::osa_distance(it, name) == 1)?;
            Some(format!("did you mean the command \"{meant}\"?"))
        }
    }
}
