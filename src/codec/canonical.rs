//! Gives equal values the same bytes, whatever the order in which their maps were written.

use super::{
    Error,
    format::{END, Input, Token},
};

/// Sorts the entries of each map. `bytes` has to come from the encoder, which bounds the depth.
pub(crate) fn canonical(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let mut sorted: Vec<u8> = Vec::with_capacity(bytes.len());
    copy_value(&mut Input::new(bytes), &mut sorted)?;
    Ok(sorted)
}

fn copy_value(input: &mut Input<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    let start: &[u8] = input.rest();
    let token: Token<'_> = input.token()?;
    out.extend_from_slice(&start[..start.len() - input.rest().len()]);
    match token {
        Token::Some => copy_value(input, out)?,
        Token::Variant => copy_entry(input, out)?,
        Token::Array => {
            while !input.eat(&[END]) {
                copy_value(input, out)?;
            }
            out.push(END);
        }
        Token::Map => {
            let mut entries: Vec<Vec<u8>> = Vec::new();
            while !input.eat(&[END]) {
                copy_entry(input, entries.push_mut(Vec::new()))?;
            }
            entries.sort_unstable();
            out.extend(entries.concat());
            out.push(END);
        }
        _ => {}
    }
    Ok(())
}

fn copy_entry(input: &mut Input<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    copy_value(input, out)?;
    copy_value(input, out)
}
