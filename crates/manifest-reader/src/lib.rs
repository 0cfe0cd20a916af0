//! Reads Services and Ingresses from files, as kubectl does: a path becomes [`text`], the text
//! [`documents`], and each document an [`object`].

pub mod documents;
pub mod object;
pub mod text;
