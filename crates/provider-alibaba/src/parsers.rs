//! The private parsers that the fuzz targets call. They are no part of the API.

pub use crate::{
    api::errors::{is_success, read as read_error},
    credentials::addon_token::open as open_addon_token,
};
