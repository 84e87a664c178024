// Refreshes live pages and previews a schedule's ticks. Every page works without it.
"use strict";
{
    const INTERVAL = 5000;
    const TIMEOUT = 30000;
    const TYPING_PAUSE = 250;
    const AIMING = 2000;

    let movedAt = -Infinity;
    document.addEventListener("pointermove", () => {
        movedAt = performance.now();
    });

    async function fetchPart(id, options = {}) {
        const response = await fetch(location.href, {
            headers: {"X-Jobs-Refresh": "1"},
            signal: AbortSignal.timeout(TIMEOUT),
            ...options,
        });
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const part = page.getElementById(id);
        // A redirect means that the job is gone, or that the session has ended.
        if (!part || response.redirected) {
            throw new Error(`No ${id} in the response`);
        }
        return part;
    }

    // Nothing moves under someone who is typing, selecting text or about to press a button.
    function isInUse(region) {
        const selection = getSelection();
        return (
            region.querySelector("input:focus, :active") ||
            (region.querySelector("button:hover") && performance.now() - movedAt < AIMING) ||
            (!selection.isCollapsed && region.contains(selection.anchorNode))
        );
    }

    function replace(region, fresh) {
        const focusable = (root) => [...root.querySelectorAll("a[href], button, summary")];
        const focused = focusable(region).indexOf(document.activeElement);
        const kept = [...region.querySelectorAll("[id]")].map((old) => [old.id, old.open, old.scrollLeft]);
        const label = document.activeElement.ariaLabel ?? document.activeElement.textContent;
        region.replaceWith(fresh);
        for (const [id, open, scrollLeft] of kept) {
            const element = document.getElementById(id);
            if (element) {
                Object.assign(element, {open, scrollLeft});
            }
        }
        const successor = focusable(fresh)[focused];
        if (successor && (successor.tagName !== "BUTTON" || (successor.ariaLabel ?? successor.textContent) === label)) {
            successor.focus({preventScroll: true});
        }
    }

    function keepFresh(toggle) {
        const isOn = () => toggle.dataset.status !== "off";

        async function refresh() {
            const region = document.getElementById("jobs-page");
            if (!region.hasAttribute("data-live")) {
                toggle.hidden = true;
                return;
            }
            if (isOn() && isInUse(region)) {
                toggle.dataset.status = "held";
            } else if (isOn() && !document.hidden) {
                const fresh = await fetchPart("jobs-page").catch(() => null);
                if (isOn()) {
                    toggle.dataset.status = fresh ? "on" : "stale";
                    if (fresh && !isInUse(region)) {
                        replace(region, fresh);
                    }
                }
            }
            setTimeout(refresh, INTERVAL);
        }

        toggle.hidden = false;
        toggle.addEventListener("click", () => {
            toggle.dataset.status = isOn() ? "off" : "on";
        });
        setTimeout(refresh, INTERVAL);
    }

    function previewTicks(form) {
        let latest;
        form.addEventListener("input", () => {
            clearTimeout(latest);
            const mine = setTimeout(async () => {
                const body = new FormData(form);
                body.set("action", "preview");
                const fresh = await fetchPart("jobs-ticks", {method: "POST", body}).catch(() => null);
                if (fresh && mine === latest) {
                    document.getElementById("jobs-ticks").replaceWith(fresh);
                }
            }, TYPING_PAUSE);
            latest = mine;
        });
    }

    document.querySelectorAll("#jobs-live-switch").forEach(keepFresh);
    document.querySelectorAll("#jobs-timing").forEach(previewTicks);
}
