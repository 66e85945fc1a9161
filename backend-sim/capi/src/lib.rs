//! The doorbell simulator behind the HSA C ABI.
