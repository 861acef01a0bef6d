//! From a URL path to an open file that lies where the site allows, and the realms that guard it.

mod directories;
mod guards;
mod walk;

pub use directories::{Directories, Directory, child};
pub use walk::{Opened, Reached, Resolver};
