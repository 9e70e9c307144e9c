//! Standard output and standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Mutex;

use serde::Serialize;

use crate::progress;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

/// For a command that can also write a web page.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PageFormat {
    Table,
    Json,
    Yaml,
    Html,
}

impl Format {
    /// Prints nothing for a table, which each command draws itself.
    pub fn print_data(self, value: &impl Serialize) -> io::Result<()> {
        to_stdout(|out| match self {
            Self::Table => Ok(()),
            Self::Json => json(out, value),
            Self::Yaml => yaml(out, value),
        })
    }
}

/// A closed pipe is not an error, so that the output can go to `head`.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

pub fn may_style() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn yaml(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    out.write_all(serde_saphyr::to_string_with_options(value, options).map_err(io::Error::other)?.as_bytes())
}

pub fn yaml_documents(out: &mut dyn Write, documents: &[impl Serialize]) -> io::Result<()> {
    for (index, document) in documents.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"---\n" })?;
        yaml(out, document)?;
    }
    Ok(())
}

/// A warning that has been given is not repeated, though the same input may be loaded several times.
pub fn warn(message: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(message.to_string())) {
        to_stderr("warning", message);
    }
}

pub fn to_stderr(level: &str, message: impl Display) {
    for line in message.to_string().lines() {
        // If standard error is closed, there is nowhere to report that.
        let _ = progress::above(|| writeln!(io::stderr(), "{level}: {}", printable(line)));
    }
}

/// Spells out control characters, so that text from a file cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

/// Gives "1 pod" or "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists the first `most` names and counts the rest. A single name beyond them is listed too.
pub fn some_of(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
