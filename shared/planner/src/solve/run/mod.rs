//! One run of the solver. Each module adds a stage to `Run`.
//!
//! Each module uses only those in the rows above it.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | `Run` itself, and the questions that every stage asks |
//! | `replicas`, `daemons` | The spread of services, and affinity to DaemonSets |
//! | `devices` | Whether pods that share a new node can all have their devices |
//! | `new_nodes` | The nodes that the run intends to launch |
//! | `steps` | Records and undoes placements |
//! | `scoring` | The order in which kube-scheduler would choose existing nodes |
//! | `hosts`, `destinations` | Find an existing host for a pod, or the pools and domains for a new one |
//! | `slots`, `grow`, `restricted`, `zones` | Reserved room, larger types, the order of restricted pods, and zones |
//! | `assign` | Gives each pod a host or a destination |
//! | `bin_limits` | Puts the rules about sharing a node in the packer's terms |
//! | `purchase` | Packs the pods of each destination into new nodes |
//! | `splits` | Splits a new node, and puts others in its place |
//! | `commitments` | Moves new nodes to types that are already paid for |
//! | `spare_room` | Makes new nodes larger for the pods that are about to come |
//! | `on_demand`, `steering`, `reasons` | On-demand shares, nodes to steer the scheduler from, and why pods are left out |
//! | `sleep` | Whether a pod that is left out only waits for a pool to wake |
//! | `spot` | Keeps spot launches in different offerings |
//! | `finish` | Writes the plan |
//! | `driver` | Runs the stages in order |

mod assign;
mod bin_limits;
mod commitments;
mod daemons;
mod destinations;
mod devices;
mod driver;
mod finish;
mod grow;
mod hosts;
mod new_nodes;
mod on_demand;
mod purchase;
mod reasons;
mod replicas;
mod restricted;
mod scoring;
mod sleep;
mod slots;
mod spare_room;
mod splits;
mod spot;
mod state;
mod steering;
mod steps;
mod zones;

pub(crate) use self::state::{Run, RunOptions};
pub(crate) use self::steering::MAX_AVOIDED;
