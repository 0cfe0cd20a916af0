//! The vendor's Service annotations.

use provider_sdk::annotations::Annotation;

pub const ANNOTATIONS: &[Annotation] = &[];
