//! The checks. Each is a struct with its own state, which sees events and nothing else.
//!
//! One happens-before graph decides races and lifetimes, so a finding does not depend on what the
//! run happened to do first.
//!
//! | File | Decides |
//! |---|---|
//! | `order`, `clock`, `chains` | what happens before what, and through which fences |
//! | `streams` | the same under HIP, from the program's calls alone |
//! | `ring` | whether producers follow the queue protocol |
//! | `race`, `history` | whether accesses conflict |
//! | `in_flight`, `flags` | whether a C program's plain loads and stores conflict with unfinished work |
//! | `overwritten`, `detector` | the same where no page can be protected: by snapshots, and by ThreadSanitizer |
//! | `lifetime` | whether something is destroyed or reused too soon |
//! | `blocks` | whether work stays inside the blocks that a sub-allocator has declared |
//! | `calls` | whether a HIP program leaks, ignores errors, or names what is gone |
//! | `dropped` | whether an OpenMP program throws a region's results away |
//! | `target_tasks` | whether it uses a `nowait` construct's variables too soon |
//! | `kernargs` | whether arguments change, or have not arrived, when a kernel needs them |
//! | `dispatch`, `hidden` | whether a packet and its hidden arguments fit their kernel |
//! | `kernels_only` | which of these can run behind the driver |
//! | `stall` | why nothing can go on |

mod act;
mod blocks;
mod bytes;
mod calls;
mod chains;
mod clock;
mod detector;
mod dispatch;
mod dropped;
mod fences;
mod flags;
mod groups;
mod hidden;
mod history;
mod in_flight;
mod kernargs;
mod kernels_only;
mod lifetime;
mod mailbox;
mod order;
mod overwritten;
mod partners;
mod party;
mod race;
mod ring;
mod rounds;
mod routes;
mod stall;
mod streams;
mod suite;
mod target_tasks;

pub(crate) use suite::Suite;
