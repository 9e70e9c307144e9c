//! The real engine in a simulated world, on one thread and on virtual time. A seed decides everything.
//!
//! Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`story`] | Plays a user's cluster and timeline, for `tenon simulate` |
//! | [`simulation`] | A world with Tenon running in it. Start here |
//! | `lambda` | The invocations of Tenon's functions |
//! | [`ports`] | The engine's ports for one process, with latency and faults |
//! | `actors` | What acts in the world: EC2, kubelets, controllers, the scheduler, volumes and the triggers |
//! | `audit` | The rules that Tenon must keep |
//! | [`manifests`], `queries` | What a user applies, and what a test asks |
//! | [`world`] | All state outside Tenon |
//! | [`history`] | The life of every pod, and every eviction |
//! | [`kubernetes`], [`ec2`], [`table`], [`functions`], [`prometheus`], [`plugins`] | The state of each service |
//! | [`faults`], [`evidence`], [`calls`] | What may go wrong, what the audit remembers, and what Tenon has called |
//! | [`catalog`], [`region`] | The tests' small region, and what any region must tell |
//! | [`clock`], [`journal`], [`random`] | Virtual time, the log and the random streams |

mod actors;
mod audit;
pub mod calls;
pub mod catalog;
pub mod clock;
pub mod ec2;
pub mod evidence;
pub mod faults;
pub mod functions;
pub mod history;
pub mod journal;
pub mod kubernetes;
mod lambda;
pub mod manifests;
pub mod plugins;
pub mod ports;
pub mod prometheus;
mod queries;
pub mod random;
pub mod region;
pub mod simulation;
pub mod story;
pub mod table;
pub mod world;
