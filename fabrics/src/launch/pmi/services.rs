//! Spawning and names in PMI-1.

use std::ffi::OsStr;

use farside_core::{Result, ensure, error};

use super::{Pmi, wire};
use crate::launch::{Parent, Program, Services};

/// The key under which a spawned job finds its [`Parent`].
pub const PARENT_KEY: &str = "farside-parent";

impl Pmi {
    /// The request for one of `programs`: a line for each field.
    fn describe(&self, programs: &[Program], index: usize, parent: Parent) -> Result<Vec<u8>> {
        let Program { ranks, executable, arguments, folder, host } = &programs[index];
        let mut request = Vec::new();
        let mut field = |name: &str, value: &dyn AsRef<OsStr>| {
            request.extend(name.bytes().chain([b'=']));
            for &byte in value.as_ref().as_encoded_bytes() {
                match byte {
                    b'%' if self.is_ours() => request.extend(b"%25"),
                    b'\n' if self.is_ours() => request.extend(b"%0a"),
                    b'\n' => {
                        return Err(error!(Spawn, "this launcher takes no newline in `{name}`"));
                    }
                    _ => request.push(byte),
                }
            }
            request.push(b'\n');
            Ok(())
        };
        field("mcmd", &"spawn")?;
        field("nprocs", &ranks.to_string())?;
        field("execname", executable)?;
        field("totspawns", &programs.len().to_string())?;
        field("spawnssofar", &(index + 1).to_string())?;
        field("argcnt", &arguments.len().to_string())?;
        for (number, argument) in (1..).zip(arguments) {
            field(&format!("arg{number}"), argument)?;
        }
        field("preput_num", &"1")?;
        field("preput_key_0", &PARENT_KEY)?;
        field("preput_val_0", &parent.to_string())?;
        field("info_num", &(1 + usize::from(host.is_some())).to_string())?;
        field("info_key_0", &"wdir")?;
        field("info_val_0", folder)?;
        if let Some(host) = host {
            field("info_key_1", &"host")?;
            field("info_val_1", host)?;
        }
        request.extend(b"endcmd\n");
        Ok(request)
    }
}

impl Services for Pmi {
    fn spawn(&self, programs: &[Program], parent: Parent) -> Result<usize> {
        let requests = (0..programs.len()).map(|index| self.describe(programs, index, parent));
        let reply = self.channel.call_with(&requests.collect::<Result<Vec<_>>>()?, "spawn_result");
        Ok(reply.map_err(|cause| error!(Spawn, "{cause}"))?.field("job").unwrap_or(0))
    }

    fn is_spawn_running(&self, spawn: usize) -> bool {
        !self.is_ours()
            || self.channel.call(&format!("farside_running job={spawn}"), "running").is_ok()
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let request = format!("publish_name service={} port={}", name(service)?, name(port)?);
        let published = self.channel.call(&request, "publish_result");
        published.map(drop).map_err(|cause| error!(Name, "cannot publish the name: {cause}"))
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        let request = format!("unpublish_name service={}", name(service)?);
        let withdrawn = self.channel.call(&request, "unpublish_result");
        withdrawn.map(drop).map_err(|cause| error!(Name, "the name is not published: {cause}"))
    }

    fn look_up(&self, service: &[u8]) -> Result<Vec<u8>> {
        let reply =
            self.channel.call(&format!("lookup_name service={}", name(service)?), "lookup_result");
        let port =
            reply.and_then(|it| it.field::<String>("port")).ok().and_then(|it| wire::decode(&it));
        port.ok_or_else(|| error!(Name, "`{}` is not published", service.escape_ascii()))
    }
}

/// A service's or a port's name as one word. Two of them must fit a server's line.
fn name(text: &[u8]) -> Result<String> {
    const LONGEST: usize = 240;
    ensure!(text.len() <= LONGEST, Arg, "a name to publish has at most {LONGEST} bytes");
    Ok(wire::encode(text))
}
