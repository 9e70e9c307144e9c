//! GPUs that several pods share, by time-slicing or by MIG. NVIDIA's software does the sharing. A pool declares how
//! that software is set up, so that Tenon knows what a node will offer before it exists.
//!
//! | Module | Job |
//! |---|---|
//! | `models` | The NVIDIA GPUs of EC2, and their MIG profiles |
//! | `layout` | The MIG devices that each GPU is cut into |
//! | `declaration` | The annotations |
//! | `advertised` | The resources and labels that a node then gets |

mod advertised;
mod declaration;
mod layout;
mod models;

pub use advertised::{Advertised, GPU, is_discovered_label, is_gpu_resource, replace_gpus, whole_gpus};
pub use declaration::{ANNOTATIONS, GpuSharing, annotations_among};
