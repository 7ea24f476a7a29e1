// Uses each JavaScript name that the release's manual shows, and spends $4.
const {Capsync, NoRoomError} = await import(process.env.CLIENT_JS);

const endpoints = {a: {url: "http://127.0.0.1:1/a", key: "k"}};

const capsync = new Capsync({endpoints, address: process.env.CAPSYNC_ADDR, token: "", failWhenDown: true});
const grant = await capsync.acquire({service: "llm", need: {usd: 1}, wait: "20s", priority: 90, caller: "chat"});
console.log(grant.url, grant.key);
await grant.done(new Response(), {usd: 3});

const second = await new Capsync({endpoints}).acquire({service: "llm", need: {usd: 1}});
const {data} = await second.track(Promise.resolve({data: "no room", response: new Response()}));
await capsync.acquire({service: "llm", need: {usd: 1000}}).catch((error) => console.log(error instanceof NoRoomError ? data : error));
