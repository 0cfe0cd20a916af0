//! The private parsers that the fuzz targets call. They are no part of the API.

pub use crate::{api::errors::read as read_error, credentials::Source};
