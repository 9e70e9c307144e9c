//! The body of a request: protobuf, compressed as one Snappy block.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prost::Message;
use tenon_engine::ports::remote_write;

/// The one NaN that marks the end of a series.
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    timestamp: i64,
}

/// A series gets each of the extra labels that it does not have itself.
pub(crate) fn encode(
    samples: &[remote_write::Sample],
    extra_labels: &BTreeMap<String, String>,
    time: Timestamp,
) -> Result<Vec<u8>, snap::Error> {
    let timeseries = samples.iter().map(|remote_write::Sample { series, value }| {
        // The protocol wants them in the order of their names.
        let mut labels = extra_labels.clone();
        labels.extend(series.labels().map(|(name, value)| (name.to_owned(), value.into_owned())));
        labels.insert("__name__".to_owned(), series.name());
        TimeSeries {
            labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
            samples: vec![Sample { value: value.unwrap_or(STALE), timestamp: time.as_millisecond() }],
        }
    });
    snap::raw::Encoder::new().compress_vec(&WriteRequest { timeseries: timeseries.collect() }.encode_to_vec())
}
