import { type Problem, ValidationError } from "../../base/errors.js";
import { printable } from "../../base/text.js";

/** A place in a fleet file. Lines count from 1, and 0 stands for the file as a whole. */
export interface FilePosition {
  file: string;
  line: number;
}

/** One fault in a fleet file. `path` is relative to its document. */
export interface FileProblem extends Problem, FilePosition {}

export const describePosition = ({ file, line }: FilePosition): string => (line > 0 ? `${file}:${line}` : file);

/** Fleet files that were refused, with the file, line and path of every fault that was found. */
export class FleetFileError extends ValidationError {
  override readonly name: string = "FleetFileError";
  override readonly problems: readonly FileProblem[];

  constructor(problems: readonly FileProblem[], subject = "The fleet") {
    const shown = problems.map((problem) => ({
      path: printable([describePosition(problem), problem.path].filter(Boolean).join(": ")),
      message: printable(problem.message),
    }));
    super(subject, shown);
    this.problems = problems;
  }
}

export function refuse({ file, line }: FilePosition, message: string, path = ""): never {
  throw new FleetFileError([{ file, line, path, message }]);
}

/** Runs `work` on a file that holds something other than a fleet, and has its faults say what. */
export function reading<T>(subject: string, work: () => Promise<T>): Promise<T> {
  return work().catch((error: unknown) => {
    throw error instanceof FleetFileError ? new FleetFileError(error.problems, subject) : error;
  });
}

/** Runs `work`, and moves its faults to `problems` so that the next file or document is still read. */
export async function collecting<T>(problems: FileProblem[], work: () => Promise<T>): Promise<T | undefined> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof FleetFileError)) throw error;
    for (const problem of error.problems) problems.push(problem);
    return undefined;
  }
}
