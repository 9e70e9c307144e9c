//! Prometheus's text format, version 0.0.4.

use std::fmt::{self, Display};

use super::family::Type;
use super::scrape::{Scrape, Series};

impl Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        let mut separator = '{';
        for (name, value) in self.labels() {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            write!(f, "{separator}{name}=\"{escaped}\"")?;
            separator = ',';
        }
        if separator == ',' { f.write_str("}") } else { Ok(()) }
    }
}

impl Display for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = None;
        for (series, value) in self.iter() {
            let family = series.family;
            if last.replace(family) != Some(family) {
                let kind = match family.kind {
                    Type::Gauge => "gauge",
                    Type::Counter | Type::Total => "counter",
                    Type::Histogram(_) => "histogram",
                    Type::Summary(_) => "summary",
                };
                writeln!(f, "# HELP {0} {1}\n# TYPE {0} {kind}", family.name, family.help)?;
            }
            writeln!(f, "{series} {value}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::family::Family;
    use super::*;

    #[test]
    fn a_value_stays_inside_its_quotes_and_an_empty_one_is_left_out() {
        static FAMILY: Family = Family::gauge("things", "Some things.").by(&["name", "zone"]);
        let mut scrape = Scrape::default();
        scrape.add(&FAMILY, &["a\\\"} 1\nb", ""], 1.0);
        scrape.add(&FAMILY, &["", ""], 2.0);
        scrape.add(&FAMILY, &["", ""], 0.5);
        let lines =
            ["# HELP things Some things.", "# TYPE things gauge", "things 2.5", r#"things{name="a\\\"} 1\nb"} 1"#];
        assert_eq!(scrape.to_string().lines().collect::<Vec<_>>(), lines);
    }
}
