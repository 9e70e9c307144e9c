//! Finds and reads the files that `-f` names.

use std::fs;
use std::path::{Path, PathBuf};

use super::documents::split;
use super::object::Object;
use super::{hints, text, unrendered};
use crate::error::BadInput;
use crate::progress::Progress;
use crate::{limits, output};

#[derive(clap::Args)]
pub struct Files {
    /// YAML or JSON to read: a file, a directory, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Read the subdirectories of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
}

struct File {
    path: PathBuf,
    /// Whether it was found in a directory, and not named on the command line.
    is_in_directory: bool,
}

impl Files {
    pub fn of(path: &Path) -> Self {
        Self { paths: vec![path.to_owned()], recursive: false }
    }

    /// Calls `take` with every object in the order given, reading one file at a time.
    pub fn read(&self, take: impl FnMut(Object) -> Result<(), BadInput>) -> Result<(), BadInput> {
        read_all(&self.list()?, take)
    }

    /// Like [`Self::read`], but refuses a Helm chart, and a kustomization that has yet to be built.
    pub fn read_rendered(&self, take: impl FnMut(Object) -> Result<(), BadInput>) -> Result<(), BadInput> {
        let mut files = self.list()?;
        unrendered::refuse_sources(&files.iter().map(|file| &*file.path).collect::<Vec<_>>())?;
        files.retain(|file| !unrendered::is_kustomization(&file.path));
        read_all(&files, take)
    }

    fn list(&self) -> Result<Vec<File>, BadInput> {
        if self.is_empty() {
            return Err(BadInput::at("--filename", "is required: say what to read with -f"));
        }
        let mut files = Vec::new();
        for given in &self.paths {
            let is_in_directory = given != text::STDIN && given.is_dir();
            let paths = if is_in_directory { self.manifests_in(given)? } else { vec![given.clone()] };
            files.extend(paths.into_iter().map(|path| File { path, is_in_directory }));
        }
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn reads_stdin(&self) -> bool {
        self.paths.iter().any(|path| path == text::STDIN)
    }

    fn manifests_in(&self, top: &Path) -> Result<Vec<PathBuf>, BadInput> {
        let (mut files, mut directories) = (Vec::new(), vec![top.to_owned()]);
        while let Some(directory) = directories.pop() {
            let unreadable = |error| BadInput::at(directory.display(), format_args!("cannot be read: {error}"));
            for entry in fs::read_dir(&directory).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let path = entry.path();
                // A link to a directory is not followed, as it may lead in a circle.
                match (entry.file_type().map_err(unreadable)?.is_dir(), self.recursive) {
                    _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                    (true, true) => directories.push(path),
                    (true, false) => output::warn(format_args!("{}: skipped; -R reads subdirectories", path.display())),
                    (false, _) if is_manifest(&path) || unrendered::is_kustomization(&path) => files.push(path),
                    (false, _) => unrendered::warn_if_template(&path),
                }
            }
        }
        files.sort();
        if files.is_empty() {
            return Err(BadInput::at(top.display(), "has no .yaml, .yml or .json file"));
        }
        Ok(files)
    }
}

fn read_all(files: &[File], mut take: impl FnMut(Object) -> Result<(), BadInput>) -> Result<(), BadInput> {
    let (mut bytes_left, mut count) = (limits::INPUT_BYTES, 0);
    let mut progress = None;
    for File { path, is_in_directory } in files {
        // The user may be typing, or the program at the head of the pipe may be asking them something.
        progress.take_if(|_| path == text::STDIN);
        let (text, name) = (text::read(path, bytes_left)?, text::name_of(path));
        let progress = progress.get_or_insert_with(|| Progress::objects("Reading files"));
        bytes_left = bytes_left.saturating_sub(text.len());
        if let Some(hint) = hints::hidden_directive(&text) {
            return Err(BadInput::at(name, hint));
        }
        if let Some(hint) = hints::value_in_a_comment(&text) {
            output::warn(format_args!("{name}: {hint}"));
        }
        // An empty input usually comes from a failed export, or a failed `helm template` at the head of a pipe.
        if text.lines().map(str::trim).all(|line| line.is_empty() || line == "---" || line.starts_with('#')) {
            output::warn(format_args!("{name}: is empty"));
        }
        split(&text, name.into(), &mut |found| match found {
            Ok(object) if count == limits::OBJECTS => Err(object.error(limits::too_many_objects())),
            Ok(object) => {
                count += 1;
                progress.advance(1);
                take(object)
            }
            // A directory may hold a chart's values or another tool's settings.
            Err(not_an_object) if *is_in_directory => {
                output::warn(format_args!("{not_an_object}; skipped"));
                Ok(())
            }
            Err(not_an_object) => Err(not_an_object),
        })?;
    }
    Ok(())
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}
