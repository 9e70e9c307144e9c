//! The rules that Tenon must keep. Each file adds its checks to `World`.
//!
//! | File | Checks |
//! |---|---|
//! | `actions` | Each write, binding, deletion and termination, as it happens |
//! | `launches` | Each launch, against its pool's limit and cap and against the launches before it |
//! | `requests` | That no ProvisioningRequest gets its nodes twice, or keeps only some |
//! | `rest` | The state that the world must reach once faults have stopped |

mod actions;
mod launches;
mod requests;
mod rest;
