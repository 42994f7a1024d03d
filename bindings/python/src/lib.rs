//! The native part of the Python package. `python/fencepost` holds its public API.
//!
//! All work runs on the library's background thread, which never takes the GIL. A method here
//! returns a `Call`, and Python either blocks on that or awaits it.

mod call;
mod events;
mod fence;
mod hold;
mod notifier;
mod once;
mod process;
mod records;
mod request;
mod sqlite;
mod store;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    process::install_handlers()?;
    events::subscribe();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<call::Call>()?;
    module.add_class::<fence::Entered>()?;
    module.add_class::<fence::Fence>()?;
    module.add_class::<hold::Hold>()?;
    module.add_class::<notifier::Notifier>()?;
    module.add_class::<once::Job>()?;
    module.add_class::<request::Request>()?;
    module.add_class::<store::Observer>()?;
    module.add_class::<store::Store>()?;
    module.add_function(wrap_pyfunction!(events::set_log_level, module)?)?;
    module.add_function(wrap_pyfunction!(events::take_events, module)?)?;
    module.add_function(wrap_pyfunction!(events::watch_events, module)?)?;
    module.add_function(wrap_pyfunction!(process::release_all, module)?)?;
    module.add_function(wrap_pyfunction!(store::configured_url, module)?)?;
    module.add_function(wrap_pyfunction!(store::open, module)?)
}
