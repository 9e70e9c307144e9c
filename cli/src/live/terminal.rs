//! Prints a line of the outcome, and asks the user to confirm a change.

use std::io::{self, Write};

use anyhow::ensure;

use crate::{output, progress};

#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "Type yes to go ahead: ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(answer.trim().eq_ignore_ascii_case("yes"), "nothing was changed; --yes goes ahead without asking");
        Ok(())
    }
}

pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    let line = output::printable(&line.to_string());
    progress::above(|| output::to_stdout(|out| writeln!(out, "{line}")))
}
