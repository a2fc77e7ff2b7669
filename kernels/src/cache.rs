//! Where compiled code is kept between runs.

use std::env;
use std::path::{self, PathBuf};

/// `OOMPH_CACHE_DIR`, or else `oomph` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let folder = match folder_in_variable("OOMPH_CACHE_DIR") {
        Some(chosen) => chosen,
        None => user_cache_folder()?.join("oomph"),
    };
    path::absolute(folder).ok()
}

fn user_cache_folder() -> Option<PathBuf> {
    folder_in_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))
}

/// An empty variable counts as one that is not set.
fn folder_in_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}
