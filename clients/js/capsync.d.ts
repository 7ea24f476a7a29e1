/** No grant was given, so nothing should be sent. */
export class CapsyncError extends Error {
}
/** The daemon did not answer, or is stopping. */
export class DownError extends CapsyncError {
}
/** The need did not fit within its wait, and `why` says what it waited for. If it never could, `largest` has the most that can. */
export class NoRoomError extends CapsyncError {
    /** @param {string} service @param {Answer} answer */
    constructor(service: string, { discovery_capacity_directive: directive, largest }: Answer);
    why: string | undefined;
    action: string | undefined;
    until: string | undefined;
    largest: Amounts | undefined;
}
/** Where to send one call. */
export class Grant {
    /**
     * @param {string} id @param {Endpoint} endpoint
     * @param {string} [reservation] @param {(report: {status: number}) => Promise<unknown>} [report]
     */
    constructor(id: string, { url, key }: Endpoint, reservation?: string, report?: (report: {
        status: number;
    }) => Promise<unknown>);
    id: string;
    url: string;
    /** Undefined while the daemon is down. */
    reservation: string | undefined;
    /** A getter, so that logging a grant doesn't print it. */
    get key(): string;
    /**
     * Reports a response or an error. Call it again if the cost is known only later, as after a stream. It never rejects.
     * @param {unknown} outcome @param {Amounts} [used]
     */
    done(outcome: unknown, used?: Amounts): Promise<void>;
    /**
     * Awaits a call, such as a fetch or an SDK's `.withResponse()`, and reports it whether it succeeds or throws.
     * @template T
     * @param {PromiseLike<T>} call
     * @returns {Promise<T>}
     */
    track<T>(call: PromiseLike<T>): Promise<T>;
    #private;
}
/** A client of one daemon. */
export class Capsync {
    /** @param {Options} [options] */
    constructor(options?: Options);
    /**
     * Makes a fetch for an SDK whose base URL is one of the endpoints. For each call to a model it waits for room,
     * sends to the granted endpoint with that one's key, and reports until the body is read or closed.
     * @param {FetchOptions} options
     * @returns {typeof fetch}
     */
    fetch(options: FetchOptions): typeof fetch;
    /**
     * Waits for room, or rejects with a CapsyncError.
     * @param {Task} task
     * @returns {Promise<Grant>}
     */
    acquire(task: Task): Promise<Grant>;
    #private;
}
/**
 * A base URL, and the key that is for it alone.
 */
export type Endpoint = {
    url: string;
    key: string;
};
/**
 * Such as `{requests: 1, tokens: 900}`.
 */
export type Amounts = Record<string, number>;
/**
 * The fields of POST /v1/route.
 */
export type Task = {
    service: string;
    need: Amounts;
    /**
     * How long to wait for room, such as "20s".
     */
    wait?: string | undefined;
    /**
     * From 0 to 100; the higher goes first.
     */
    priority?: number | undefined;
    caller?: string | undefined;
    max_tier?: string | undefined;
    reserve?: string | undefined;
    /**
     * Names a conversation, which stays on one instance while that has room.
     */
    session?: string | undefined;
    /**
     * The session has nothing cached yet, so its instance is not worth a wait.
     */
    first_turn?: boolean | undefined;
    /**
     * Instances to pass over while another could serve.
     */
    avoid?: string[] | undefined;
    /**
     * Gives up the place in the queue.
     */
    signal?: AbortSignal | undefined;
};
export type FetchOptions = {
    service: string;
    /**
     * How long a call may wait for room. By default "1m".
     */
    wait?: string | undefined;
    /**
     * From 0 to 100; the higher goes first.
     */
    priority?: number | undefined;
    caller?: string | undefined;
    max_tier?: string | undefined;
    reserve?: string | undefined;
    /**
     * By default, a hash of how each request's conversation begins.
     */
    session?: string | undefined;
    /**
     * Says what a request needs, which may then be any request. `body` is its JSON. With undefined, a call to a model is estimated.
     */
    need?: ((request: {
        method: string;
        url: string;
        body?: Record<string, unknown>;
    }) => Amounts | undefined | Promise<Amounts | undefined>) | undefined;
    /**
     * Sends the requests. By default, the global one.
     */
    fetch?: typeof fetch | undefined;
};
export type Options = {
    /**
     * By instance id. A grant for another id or URL is refused.
     */
    endpoints?: Record<string, Endpoint> | undefined;
    /**
     * The daemon's. By default $CAPSYNC_ADDR, else 127.0.0.1:9585.
     */
    address?: string | undefined;
    /**
     * The daemon's. By default $CAPSYNC_TOKEN.
     */
    token?: string | undefined;
    /**
     * Certificates to trust, as PEM. With it, an address with no scheme means https.
     */
    ca?: string | undefined;
    /**
     * Send nothing while the daemon is down. By default, calls then go to the endpoints
     * that it has granted for their service, if it has said that the service has no budget.
     */
    failWhenDown?: boolean | undefined;
    /**
     * Send in spite of a budget, and to any of `endpoints` if none was granted.
     */
    sendWhenDown?: boolean | undefined;
    /**
     * Told when the daemon goes down, and of lost reports.
     */
    warn?: ((message: string) => void) | undefined;
};
export type Answer = {
    error?: string | undefined;
    reservation?: string | undefined;
    budget?: boolean | undefined;
    grants?: {
        resource_id: string;
        address: string;
        url?: string;
    }[] | undefined;
    largest?: Amounts | undefined;
    knows?: string[] | undefined;
    discovery_capacity_directive?: {
        action: string;
        until?: string;
        why?: string;
    } | undefined;
    ignored?: {
        reason: string;
        detail?: string;
    }[] | undefined;
};
