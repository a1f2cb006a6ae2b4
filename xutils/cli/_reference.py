"""The sections that `xutils score --help` prints after the options."""

SCORE_REFERENCE = {
    "Metrics": """
        -m takes a name with options, as xutils.metrics.create does in Python.

        A result is named after its metric, or after the whole text of -m if a metric is given
        twice. In options, write a flag as true or false. Quote text that is not a plain word, and
        the word none, as in -m 'bleu(tokenize="none")'.
    """,
    "Output": """
        --json prints the flat names of a Report: psnr, or with --interval and --compare,
        psnr/value, psnr/low, psnr/difference and so on. NaN is null, and an infinity is "Infinity".
        With three or more systems, the JSON has the results that the table would show, and each
        name starts with OTHER.

        --table names each system by its path, without the start and ending that all paths share,
        or by its column. It sends the notes on the files to standard error.

        --csv also writes a table's ids and labels. Text that a spreadsheet would run as a formula
        gets a leading apostrophe.

        Bad input exits with status 1, and wrong flags with status 2. No CSV is written in either
        case. Warnings go to standard error, and so does the progress bar on a terminal.
    """,
    "Intervals": """
        --interval and --compare use xutils.metrics.Bootstrap with its default method, which is a
        jackknife with Korn-Graubard or t intervals, and not a percentile bootstrap. In Python,
        help(xutils.metrics.Bootstrap) describes the intervals, and help(xutils.compare) the tests.

        --unit and --group each take one column. If units are nested, such as visits within
        patients, name the outer one. To group by two columns, add a column that combines them.
    """,
    "File formats": """
        The extension chooses the format, unless --format overrides it. Text may be UTF-8, UTF-16 or
        UTF-32, may end in .gz, and may come through a pipe.

        csv, tsv (.csv, .tsv, or an unknown extension if a column is named): The separator is a
        comma, semicolon, tab or bar. The header is the first row that holds the named columns, and
        blank rows are skipped. If the separator is not a comma, numbers may have a decimal comma.
        Write an empty text as "".

        unquoted: Tab-separated values in which quotes are part of the text.

        jsonl (.jsonl, .ndjson): One record per line.

        json (.json): A list of records or values, a mapping from id to an answer or a record, a
        mapping from column to values, pandas' orient="split", or JSON Lines.

        parquet (.parquet, .pq).

        .npy: One value or one row of values per sample, without ids.

        lines (any other extension): One value per line, without a header. An empty line counts as a
        sample. A file that looks like JSON, a table, markup, or lines with a header or ids raises
        an error, unless you pass --format lines.

        kaldi: Lines of "id text", joined by id. An id alone on its line is an empty text.

        conll (.conll, .bio, .iob, .iob2): The last column of each file holds the tags. A single
        file must end in the true and then the predicted tag. --pred-column and --target-column take
        a number, counted from 1, or backwards from -1.

        trec: A run and its judgements, which may also be BEIR's.
    """,
    "Columns and rows": """
        Column names match in any letter case. For several columns, repeat the flag, or write a,b or
        'p_*'. A pattern leaves out an index, a column named id, and the columns of --id, --unit and
        --group. A column needs no name if it is the only one besides the id or index. A CSV file
        with a single column needs that column's name, or --format lines.

        Several columns of --pred-column are the output of one system. If each system has a column,
        give the baseline's to --pred-column and each other to --compare, which also takes a,b or
        'p_*'. A name that is both a file and a column of PRED raises an error.

        In JSON and Parquet, a dotted name reaches into a record: doc.answer, answers.0,
        'probabilities.*', or 'choices.*.logprob' for one field of each entry of a list.

        Ids are compared as text, so 01 is not 1. Repeat --id if several columns make up an id. --id
        index uses the index of pandas.

        Without --id, rows pair by position. That raises an error if ids, indices, dates or another
        shared column show that the files' orders differ. Ids that merely count the rows of both
        files get the same check. If the file of --compare also has targets, they must equal those
        of PRED.

        No row is ever dropped. An empty cell, a NaN, a repeated id, an id that only one file has,
        or a last row of totals raises an error.
    """,
    "Labels and scores": """
        The classes come from the files, and per-class results carry their names. Labels are
        compared as text, without surrounding spaces, so NA is a label. 1 and 1.0 are the same
        label, and so is true if no label is another word. Classes that look alike, such as Cat and
        cat, raise an error unless you state names= or num_classes=. If names= holds words, a whole
        number in a file is an index into it.

        A label against a label: With two classes, say which score you mean, as in f1(classes=yes)
        or f1(average=macro).

        One score against 0 or 1: For other labels, name the negative and then the positive one, as
        in auroc(names=(no, yes)). A metric of decisions needs a threshold, as in f1(threshold=0.5).

        A score per class against a label: Columns such as p_cat and p_dog are matched to the labels
        by name. Otherwise the labels must be indices, or names= must list them in the order of the
        scores.

        Several columns against as many columns of 0 and 1: The task is multilabel, unless every row
        is one-hot. Scores need threshold=.

        Weighted kappa needs the order of labels that are words, as in
        cohen_kappa(weighting=quadratic, names=(low, medium, high)). For whole numbers it uses their
        distance, even across a grade that never occurs.
    """,
    "Numbers and rankings": """
        Several columns are several outputs, or one vector. The columns of the two sides pair by
        name if their names differ only by a prefix or suffix, and otherwise by position.
        Aggregations such as mean and quantile read only PRED.

        For a ranking metric, a row holds all the scores of one query, or it is one candidate. If
        rows are candidates, name the query's column with --unit. --csv then leaves that metric out,
        because it writes a line per row.
    """,
    "Text and language models": """
        A text is a cell of a table, a line of a file, or a file in a folder. Files in folders must
        end in .txt, .lab, .ref or .hyp, and their line breaks count for rougeLsum.

        bleu, chrf, ter, rouge and squad take several references: as several TARGETs, as several
        columns, or as a list in a cell. entity_f1 takes a sentence's tags, separated by spaces or
        as a list. A corpus that a default tokenizer cannot read raises an error, so state a
        tokenizer, as in -m 'rouge(tokenize=unicode)'.

        squad reads SQuAD's own files as the official script does: a question without an answer
        scores 0, and answers to other questions are left out, each with a warning. For SQuAD 2.0,
        write squad(unanswerable=true).

        The --log_samples files of lm-evaluation-harness are joined by doc_id, and their doc_hash
        must agree. A task with several filters needs --group filter. To recompute the harness's acc
        on a multiple-choice task, pass --pred-column 'filtered_resps.*.0' --target-column target -m
        multiple_choice. The target must be the index of the right choice, from 0. Questions may
        have different numbers of choices.

        -m 'pass_at_k((1, 10))' reads whether each sample passed, as a list or several columns per
        problem. -m 'perplexity(token_log_probs=true)' reads a list of token log-probabilities per
        text.
    """,
    "Folders": """
        PRED and TARGET are two folders, or two single files. Files pair by their path within the
        folder, without the extension. Letter case is ignored, unless it tells two files of one
        folder apart. A file without a partner raises an error.

        --pred-suffix x4 pairs 0001x4.png with 0001.png, and also applies to the folders of
        --compare. --target-suffix does the same for TARGET. A name without the suffix is left as it
        is.

        Names that start with a dot are skipped, as are Thumbs.db and desktop.ini. Files of other
        types are left out with a warning. Links are followed.

        Up to 8 threads each read and score one pair, and fewer do if the files are large. Memory
        grows with the size of a file, but not with the number of files.
    """,
    "Images": """
        The formats are PNG, JPEG, TIFF, BMP, WebP, GIF, 8-bit PPM, and 8-bit or 16-bit PGM. A file
        must hold one frame, apart from thumbnails and pyramid levels. Partners must have the same
        size, bands, depth and EXIF orientation. Floats of any width count as one depth. mae, mse
        and rmse are in the files' units, so they need one depth throughout.

        The data range of an n-bit file is 2^n - 1, such as 255, 4,095 or 65,535. Files of 1, 2 and
        4 bits are read as 8 bits. State another range as in psnr(data_range=1023), and a target
        beyond it raises an error. Float, signed and 32-bit TIFFs need a stated range, as in
        ssim(data_range=1) or ssim(data_range=(-1, 1)). If the range is a single number, a target
        far outside it raises an error.

        All bands count except alpha. In a TIFF, a band is alpha only if the tag ExtraSamples says
        so. Transparent pixels raise an error, whether they come from alpha, a colour key, a
        palette, a TIFF's mask or a GeoTIFF's nodata value.

        A palette is replaced by its colours, and a TIFF that stores white as zero is inverted. No
        colour profile or gamma is applied. CMYK and Lab raise an error, and so does YCbCr without
        JPEG compression.

        If every metric other than lpips and dists scores luma, a grey target may pair with a colour
        output, as Set14 needs. The target then counts as three equal channels, and luma is taken of
        both images. Two grey images are scored as they are.

        --benchmark gives each metric only the options that it has, so lpips and dists score the
        cropped RGB, and mae scores whole images. lpips and dists may override the crop. For any
        other metric, an option that contradicts --benchmark raises an error.
    """,
    "Audio": """
        The formats are WAV, FLAC of 8, 16 or 24 bits, Ogg, Opus, MP3, AIFF, AU, CAF, SPHERE, W64
        and RF64, as far as libsndfile reads them. Partners must have the same sample rate, channels
        and length.

        A file's score is the mean over its channels. permutation_invariant and
        source_aggregated_sdr instead take the channels as the sources, so a mono file raises an
        error. A silent target raises an error. Depending on the metric, a silent estimate counts as
        a failure or raises an error.
    """,
    "COCO": """
        PRED is a list of detections, or a dataset whose annotations have scores. TARGET holds the
        true annotations, and all its images count. A detection of an image or a category that
        TARGET lacks raises an error. Both files are held in memory.
    """,
    "Features": """
        A .npy file has the shape (samples, features), in any precision. Further axes of length 1
        are dropped. A NaN or an infinity raises an error. Nothing is unpickled, so save a torch
        tensor with np.save(path, features.float().cpu().numpy()).

        From an .npz file, the only array of that shape is read, after unpacking it to TMPDIR. If
        there are several, name one with --pred-column or --target-column. For frechet_distance
        alone, PRED, TARGET or both may be an .npz file of mu and sigma.

        Files are read in blocks. frechet_distance keeps no samples, while kernel_distance and prdc
        keep them all. Features may also be the columns of tables of equal length. kernel_distance
        takes --interval and --compare for such tables, and for .npy files of equal length.
    """,
    "Limits": """
        Tables and text: 64 GiB per file, 1 GiB for a JSON mapping, and 16 MiB per row or line. A
        CSV file may have 50,000 columns, and its header must be in the first 50 lines. There may be
        10,000 groups and 1 million distinct labels, or 10,000 labels for a metric that counts pairs
        of them, such as confusion_matrix. A JSON mapping is held in memory.

        Images: 250 million pixels, and 1 billion values (pixels times bands).

        Audio: 1 billion samples over all channels, which is almost 3 hours of stereo at 48 kHz.

        COCO: 4 GiB per file, and 500 million pixels per mask. An object's polygons may have 100,000
        vertices, an outline of 1 million pixels, and coordinates within 1 million pixels of the
        origin.
    """,
}
