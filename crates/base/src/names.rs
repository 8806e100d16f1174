//! The names that users type for the variants of an enum.

/// Gives an enum `ALL` and `name`. With a kind of error and a list of the choices, also `FromStr`.
#[macro_export]
macro_rules! named {
    ($type:ty { $($variant:ident = $name:literal),+ $(,)? } $(else $kind:ident, $choices:literal)?) => {
        impl $type {
            /// All of them, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that users type.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        $(impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().copied().find(|known| known.name() == name);
                found.ok_or_else(|| $crate::err!($kind, "{}, not {name:?}", $choices))
            }
        })?
    };
}
