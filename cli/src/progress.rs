//! Shows long work on standard error. Nothing is written unless that is a terminal.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(100);

static DISPLAY: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// One line, which is erased when this is dropped. Its label is fixed text, so that no input can drive the terminal.
pub struct Progress(ProgressBar);

impl Progress {
    /// For work that cannot be counted.
    pub fn spinner(label: &'static str) -> Self {
        Self::show(label, "{spinner} {msg} ({elapsed})", None)
    }

    /// For reading an unknown number of objects.
    pub fn objects(label: &'static str) -> Self {
        Self::show(label, "{spinner} {msg}: {human_pos} objects ({elapsed})", None)
    }

    pub fn bar(label: &'static str, total: u64) -> Self {
        Self::show(label, "{msg} {wide_bar} {percent}%, {eta} left", Some(total))
    }

    fn show(label: &'static str, template: &'static str, total: Option<u64>) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates above are valid");
        let line = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let line = DISPLAY.add(line.with_style(style).with_message(label));
        if !line.is_hidden() {
            line.tick();
            line.enable_steady_tick(REDRAW);
        }
        Self(line)
    }

    pub fn advance(&self, steps: u64) {
        self.0.inc(steps);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        DISPLAY.remove(&self.0);
    }
}

/// Keeps what `print` writes from running into a line of progress. It must not call this again.
pub fn above<T>(print: impl FnOnce() -> T) -> T {
    DISPLAY.suspend(print)
}

/// Leaves the terminal to another program, which may ask the user something.
#[cfg(feature = "live")]
pub async fn hidden_during<T>(work: impl Future<Output = T>) -> T {
    struct ShowAgain;
    impl Drop for ShowAgain {
        fn drop(&mut self) {
            DISPLAY.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
    // A terminal that cannot be written to needs no clearing.
    let _ = DISPLAY.clear();
    DISPLAY.set_draw_target(ProgressDrawTarget::hidden());
    let _show_again = ShowAgain;
    work.await
}
