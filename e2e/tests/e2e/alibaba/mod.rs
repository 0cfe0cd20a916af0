//! The controllers on Alibaba Cloud.

mod harness;
mod scene;
