/** No grant was given, so nothing should be sent. */
export class CapsyncError extends Error {
}
/** The daemon did not answer, or is stopping. */
export class DownError extends CapsyncError {
}
/** The need did not fit within its wait. If it never could, `largest` has the most that can. */
export class NoRoomError extends CapsyncError {
    /** @param {string} service @param {Answer} answer */
    constructor(service: string, { discovery_capacity_directive: directive, largest }: Answer);
    action: string | undefined;
    until: string | undefined;
    largest: Amounts | undefined;
}
/** Where to send one call. */
export class Grant {
    /**
     * @param {string} id @param {Endpoint} endpoint
     * @param {string} [reservation] @param {(report: object) => Promise<void>} [report]
     */
    constructor(id: string, { url, key }: Endpoint, reservation?: string, report?: (report: object) => Promise<void>);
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
     * Waits for room, or rejects with a CapsyncError.
     * @param {Task} task
     * @returns {Promise<Grant>}
     */
    acquire({ signal, ...task }: Task): Promise<Grant>;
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
     * Gives up the place in the queue.
     */
    signal?: AbortSignal | undefined;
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
    discovery_capacity_directive?: {
        action: string;
        until?: string;
    } | undefined;
    ignored?: {
        reason: string;
        detail?: string;
    }[] | undefined;
};
