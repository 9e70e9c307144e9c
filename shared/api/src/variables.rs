//! Reads environment variables, for the functions and the command line alike.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::SignedDuration;

use crate::Duration;

/// A wrong value is treated as unset and recorded, so that [`Variables::finish`] can report all of them at once.
#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    problems: Vec<String>,
}

impl Variables {
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let text = |raw: OsString| raw.to_string_lossy().into_owned();
        let values = variables.into_iter().map(|(name, value)| (text(name), text(value))).collect();
        Self { values, problems: Vec::new() }
    }

    /// An empty value counts as none, since Terraform cannot always leave one out.
    pub fn optional(&self, name: &str) -> Option<String> {
        self.values.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn required(&mut self, name: &str) -> String {
        self.optional(name).unwrap_or_else(|| {
            self.problems.push(format!("{name} must be set"));
            String::new()
        })
    }

    pub fn parsed<T>(&mut self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.optional(name)?;
        let value = parse(&text);
        if value.is_none() {
            self.problems.push(format!("{name} is {text:?}, but must be {expected}"));
        }
        value
    }

    /// For a problem that is not one value's alone, or a value that must not be repeated.
    pub fn refuse(&mut self, name: &str, problem: &str) {
        self.problems.push(format!("{name} {problem}"));
    }

    /// The message gives the cause, and not the whole text.
    pub fn json<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let parsed = serde_json::from_str(&self.optional(name)?);
        parsed.map_err(|error| self.problems.push(format!("{name} is not valid JSON of its kind: {error}"))).ok()
    }

    /// For a value whose parser says what is wrong with it. Its first line keeps its indentation, which YAML needs.
    pub fn document<T: FromStr<Err = String>>(&mut self, name: &str) -> Option<T> {
        let parsed = self.values.get(name).filter(|text| !text.trim().is_empty())?.parse();
        parsed.map_err(|error| self.problems.push(format!("{name} is not valid: {error}"))).ok()
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)], value: &mut T) {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let find =
            |text: &str| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
        if let Some(chosen) = self.parsed(name, &format!("one of {}", words.join(", ")), find) {
            *value = chosen;
        }
    }

    pub fn switch(&mut self, name: &str, value: &mut bool) {
        self.choice(name, &[("true", true), ("false", false)], value);
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&mut self, name: &str, range: RangeInclusive<T>) -> Option<T> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(name, &expected, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// Reads milliseconds if the name ends in `_MS`, and seconds otherwise.
    pub fn duration(&mut self, name: &str, range: RangeInclusive<i64>, value: &mut Duration) {
        let unit = if name.ends_with("_MS") { SignedDuration::from_millis } else { SignedDuration::from_secs };
        if let Some(count) = self.number(name, range) {
            *value = Duration(unit(count));
        }
    }

    /// # Errors
    /// Returns one sentence for each variable that was read and is wrong.
    pub fn finish(self) -> Result<(), Vec<String>> {
        if self.problems.is_empty() { Ok(()) } else { Err(self.problems) }
    }
}
