//! With `both-tls-providers`, each TLS test in the workspace also shows that nothing panics.

#![cfg(feature = "both-tls-providers")]

#[test]
#[allow(deprecated, reason = "it is the call that panics")]
#[should_panic(expected = "CryptoProvider")]
fn rustls_cannot_choose_a_provider_in_this_build() {
    let _ = rustls::ClientConfig::builder();
}
