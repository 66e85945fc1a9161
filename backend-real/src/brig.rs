//! As much of BRIG, HSAIL's binary form, as a caller of the finalizer must read.

use std::ffi::CString;

use hsa_sys::*;

const DIRECTIVE_MODULE: usize = 0x100b;
const ROUND_NEAREST: usize = 2;
const ROUND_ZERO: usize = 3;

/// What a module declares. A program must be created to match.
#[derive(Debug, PartialEq)]
pub(crate) struct Module {
    pub(crate) name: CString,
    pub(crate) profile: hsa_profile_t,
    pub(crate) machine_model: hsa_machine_model_t,
    pub(crate) rounding_mode: hsa_default_float_rounding_mode_t,
}

impl Module {
    /// `None` unless `bytes` hold a whole module. The finalizer is told no length, so the sizes
    /// that it goes by are checked here.
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        bytes.starts_with(b"HSA BRIG").then_some(())?;
        let bytes = bytes.get(..number(bytes, 16, 8)?)?;
        let index = bytes.get(number(bytes, 96, 8)?..)?;
        let section = |i: usize| {
            let rest = bytes.get(number(index, i * 8, 8)?..)?;
            rest.get(..number(rest, 0, 8)?)
        };
        let sections: Vec<_> = (0..number(bytes, 92, 4)?).map(section).collect::<Option<_>>()?;
        let [data, code, _operands, ..] = sections[..] else { return None };

        // Comments may come before the module directive.
        let mut entry = code.get(number(code, 8, 4)?..)?;
        while number(entry, 2, 2)? != DIRECTIVE_MODULE {
            entry = entry.get(number(entry, 0, 2)?.max(4)..)?;
        }
        let name = data.get(number(entry, 4, 4)?..)?;
        Some(Self {
            name: CString::new(name.get(4..)?.get(..number(name, 0, 4)?)?).ok()?,
            profile: number(entry, 16, 1)? as u32,
            machine_model: number(entry, 17, 1)? as u32,
            rounding_mode: match number(entry, 18, 1)? {
                ROUND_NEAREST => HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
                ROUND_ZERO => HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO,
                _ => HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
            },
        })
    }
}

fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let field = bytes.get(offset..)?.get(..width)?;
    Some(field.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs hsail-tools"]
    fn a_module_is_read_whole_or_not_at_all() {
        for (modes, profile, machine_model, rounding_mode) in [
            (
                "$full:$large:$default",
                HSA_PROFILE_FULL,
                HSA_MACHINE_MODEL_LARGE,
                HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
            ),
            (
                "$base:$large:$near",
                HSA_PROFILE_BASE,
                HSA_MACHINE_MODEL_LARGE,
                HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
            ),
            (
                "$full:$small:$zero",
                HSA_PROFILE_FULL,
                HSA_MACHINE_MODEL_SMALL,
                HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO,
            ),
        ] {
            let text = format!("// first\nmodule &demo:1:0:{modes};\nkernel &k() {{ ret; }};\n");
            let brig = doorbell::Hsail::Text(&text).to_brig().unwrap();
            let expected = Module { name: c"&demo".into(), profile, machine_model, rounding_mode };
            assert_eq!(Module::read(&brig), Some(expected));
            assert!((0..brig.len()).all(|length| Module::read(&brig[..length]).is_none()));
        }
    }
}
