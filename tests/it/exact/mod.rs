//! Exact recovery, on both engines and with real providers.

/// Makes a test for each engine out of each function that takes an engine's name.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn tofu() {
                super::$test("tofu");
            }

            #[test]
            fn terraform() {
                super::$test("terraform");
            }
        }
    )*};
}

mod aws;
mod campaign;
mod cloud;
mod providers;
mod repair;
mod rig;
mod travel;
