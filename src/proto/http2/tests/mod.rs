//! A connection on a virtual clock, driven frame by frame.

mod floods;
mod lifecycle;
mod peer;
mod requests;
