//! Measures how many bytes a value takes in a record, for writers that must keep a record within its limit.
//!
//! Measuring runs the value's serialiser. A generic function would compile the serialisers of all events again in every
//! crate that calls it, so [`EncodedLen`] has one implementation for each type, which is compiled here.

use std::sync::Arc;

use crate::acl::Policy;
use crate::alloc::Assignment;
use crate::eval::Waiting;
use crate::job::{JobSpec, JobVersion, Labels, Service};
use crate::ledger::{Failure, GroupLedger, KeptDisk, Ledger, Slot};
use crate::msgpack::measure;
use crate::node::{MetaChanges, NodeInfo, Workload};
use crate::orphan::Orphan;
use crate::service::ServiceReport;
use crate::{Event, Name, Record};

/// How many bytes `value` takes in a record.
pub fn encoded_len(value: &(impl EncodedLen + ?Sized)) -> usize {
    value.encoded_len()
}

/// A type that writers measure. To measure another of the model's types, add it to `impl_encoded_len!` below.
pub trait EncodedLen {
    fn encoded_len(&self) -> usize;
}

macro_rules! impl_encoded_len {
    ($($type:ty),* $(,)?) => {$(
        impl EncodedLen for $type {
            #[inline(never)]
            fn encoded_len(&self) -> usize {
                measure(self)
            }
        }
    )*};
}

impl_encoded_len! {
    Assignment, Event, Failure, GroupLedger, JobSpec, JobVersion, KeptDisk, Labels, Ledger, MetaChanges, Name,
    NodeInfo, Orphan, Policy, Record, Service, ServiceReport, Slot, Waiting, Workload,
}

impl<T: EncodedLen + ?Sized> EncodedLen for &T {
    fn encoded_len(&self) -> usize {
        T::encoded_len(self)
    }
}

impl<T: EncodedLen + ?Sized> EncodedLen for Arc<T> {
    fn encoded_len(&self) -> usize {
        T::encoded_len(self)
    }
}

impl<T: EncodedLen> EncodedLen for [T] {
    fn encoded_len(&self) -> usize {
        array_header_len(self.len()) + self.iter().map(T::encoded_len).sum::<usize>()
    }
}

impl<T: EncodedLen> EncodedLen for Vec<T> {
    fn encoded_len(&self) -> usize {
        self.as_slice().encoded_len()
    }
}

impl<A: EncodedLen, B: EncodedLen> EncodedLen for (A, B) {
    fn encoded_len(&self) -> usize {
        array_header_len(2) + self.0.encoded_len() + self.1.encoded_len()
    }
}

/// The size of MessagePack's header for an array of `items`.
fn array_header_len(items: usize) -> usize {
    match items {
        0..16 => 1,
        16..65_536 => 3,
        _ => 5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_pairs_measure_what_they_encode_to() {
        for count in [0, 15, 16, 65_535, 65_536] {
            let pairs = vec![(Arc::new(Name::from("web")), Slot::Ordinal(300)); count];
            assert_eq!(encoded_len(&pairs), rmp_serde::to_vec_named(&pairs).unwrap().len(), "{count}");
        }
    }
}
