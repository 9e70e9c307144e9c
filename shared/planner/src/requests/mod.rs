//! Serves ProvisioningRequests. Room is planned for a request's placeholder pods, for all of them or none, and is then
//! kept from every other plan until the pods that consume the request take it.
//!
//! | Module | Job |
//! |---|---|
//! | `standing` | How much of a booking has been consumed, is still there, or is missing |
//! | `overlay` | Puts the bookings into the snapshot while a plan is made |
//! | `consumers` | Gives the pods that consume a request its room |
//! | `zones` | Chooses one zone for pods that ask for that |
//! | `planning` | Plans what a request is missing |

mod consumers;
mod overlay;
mod planning;
mod standing;
mod zones;

pub(crate) use consumers::around_requests;
pub(crate) use overlay::with_bookings;
pub use planning::{RequestPlan, plan_request};
pub use standing::{Standing, standings};
